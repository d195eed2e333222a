#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace tensorstash::command {

enum class Action : uint8_t { ls, info, get, rm, verify, salvage, import_files, export_files, status, swap_bytes };

struct Arguments {
  Action action = Action::ls;
  /// As the user typed it; empty for the default.
  std::string address;
  std::optional<std::string> name;
  std::string new_name;
  /// Negative to count from the end.
  int64_t index = 0;
  std::vector<std::string> paths;
  /// Empty if the files are to tell.
  std::string format;
  /// Empty for all.
  std::vector<std::string> fields;
  std::string mode = "create";
  std::string codec = "snappy";
  bool force = false;
  bool json = false;
  /// Of swap-bytes.
  std::string from;
  std::string to;
  bool top_level = false;
};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Returns false if it has answered --help or --version. Sets `arguments.json` even if it throws UsageError.
bool parse_arguments(int argc, const char* const* argv, Arguments& arguments);

}  // namespace tensorstash::command
