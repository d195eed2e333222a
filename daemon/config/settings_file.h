#pragma once

#include "daemon/config/settings.h"

namespace tensorstash::daemon {

/// Throws as `load_settings` does, naming the file and the line of its first fault.
Settings read_settings_file(const std::filesystem::path& file);

}  // namespace tensorstash::daemon
