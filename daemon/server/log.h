#pragma once

#include <filesystem>
#include <string_view>

namespace tensorstash::daemon {

/// Logs to standard error, with priorities in place of times and levels if that is the journal.
void start_logging();
/// Logs to a file in `folder` instead, if one can be made.
void log_to_folder(const std::filesystem::path& folder);
void set_verbose(bool verbose);
/// For the error that ends the program. It is printed as it is, for the client that may have started the daemon.
void print_last_words(std::string_view line);

}  // namespace tensorstash::daemon
