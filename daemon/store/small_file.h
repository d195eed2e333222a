#pragma once

#include <optional>
#include <string>

#include "daemon/store/disk.h"
#include "system/data_folder.h"

// The files of a data folder that belong to no version. They are read and replaced whole.

namespace tensorstash::daemon {

/// Gives nothing if there is no such file.
std::optional<std::string> content_of(const Path& path);
/// Atomically, and returns once that is durable.
void replace_file(Disk& disk, const Path& path, Bytes content);

}  // namespace tensorstash::daemon
