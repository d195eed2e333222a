#pragma once

#include <array>

#include "system/address.h"

// The entries of a data folder. Those by which clients find a daemon are in address.h.

namespace tensorstash {

constexpr const char* format_file_name = "format";
constexpr const char* lock_file_name = "lock";
constexpr const char* tokens_file_name = "tokens";
constexpr const char* synced_folder_name = "synced";
constexpr const char* log_file_name = "daemon.log";
/// What spdlog renames a full log to.
constexpr const char* older_log_file_name = "daemon.1.log";
/// In a backup, and in a store that was restored from one.
constexpr const char* backup_file_name = "backup";

/// Anything else in the folder is the user's, and so counts in the key of a cache that is made from it.
inline constexpr std::array store_entry_names = {
    folder_socket_name, authority_file_name, versions_folder_name, format_file_name,    lock_file_name,
    tokens_file_name,   synced_folder_name,  log_file_name,        older_log_file_name, backup_file_name};

}  // namespace tensorstash
