#pragma once

#include <filesystem>
#include <string>

namespace tensorstash {

/// Starts a detached daemon for `folder`, and returns once it listens or has found that another on this host has the
/// folder. Throws what the daemon reports if it cannot start.
void start_daemon(const std::string& program, const std::filesystem::path& folder);

}  // namespace tensorstash
