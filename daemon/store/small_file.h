#pragma once

#include <optional>
#include <string>

#include "daemon/store/disk.h"

// The files of a data folder that belong to no version. They are read and replaced whole.

namespace tensorstash::daemon {

constexpr const char* format_file_name = "format";
constexpr const char* tokens_file_name = "tokens";
constexpr const char* synced_folder_name = "synced";

/// Gives nothing if there is no such file.
std::optional<std::string> content_of(const Path& path);
/// Atomically, and returns once that is durable.
void replace_file(Disk& disk, const Path& path, Bytes content);

}  // namespace tensorstash::daemon
