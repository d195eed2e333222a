#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/objects/text.h"

namespace tensorstash::daemon {

/// The AWS_* variables: a client's, as NAME=VALUE, or else the daemon's own.
struct AwsVariables {
  /// Without blanks around it, or "" if it is not set.
  std::string operator[](const char* name) const {
    if (!given) return variable(name);
    const std::string prefix = std::string(name) + '=';
    for (const std::string_view entry : *given) {
      if (entry.starts_with(prefix)) return std::string(trim(entry.substr(prefix.size())));
    }
    return {};
  }

  std::optional<std::vector<std::string>> given;
};

}  // namespace tensorstash::daemon
