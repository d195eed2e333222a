#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "client/info.h"

namespace tensorstash::command {

enum class Action : uint8_t {
  ls,
  info,
  get,
  rm,
  verify,
  salvage,
  import_files,
  export_files,
  swap_bytes,
  status,
  share,
  create_token,
  list_tokens,
  revoke_token,
  certificate,
  push,
  pull,
  clean_remote,
};

struct Arguments {
  Action action = Action::ls;
  /// As the user typed it; empty for the default.
  std::string address;
  std::string ca;
  std::string owner;
  /// Of a dataset or a token.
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
  /// Of ls and rm.
  bool remote = false;
  /// Of share. If it is unset, nothing changes.
  std::optional<Grant> grant;
  /// Of share, and of a new token.
  bool write = false;
  bool revoke = false;
  /// Of clean-remote.
  std::chrono::seconds older_than = std::chrono::hours(24);
};

/// What can be typed at the start, or after a command's word.
struct Syntax {
  struct Option {
    /// With their dashes, and the long one last.
    std::vector<std::string> names;
    /// As --help calls it; empty for a flag.
    std::string value;
    std::string description;
  };

  std::string word;
  std::string description;
  std::vector<Option> options;
  std::vector<std::string> operands;
  std::vector<Syntax> commands;
};

Syntax command_syntax();

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Returns false if it has answered --help or --version. Sets `arguments.json` even if it throws UsageError.
bool parse_arguments(int argc, const char* const* argv, Arguments& arguments);

}  // namespace tensorstash::command
