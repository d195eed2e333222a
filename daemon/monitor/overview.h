#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/status.pb.h"

namespace tensorstash::daemon {

/// What the metrics and the page show to one caller.
struct Overview {
  /// One version.
  struct Dataset {
    std::string name;
    /// Empty for a visitor.
    std::string owner;
    /// "kept", "cache" or "read-through".
    std::string_view kind;
    bool sealed = false;
    uint64_t length = 0;
    uint64_t raw_bytes = 0;
    uint64_t stored_bytes = 0;
    uint64_t disk_bytes = 0;
  };
  struct Counter {
    std::string_view name;
    std::string_view meaning;
    uint64_t value = 0;
  };

  wire::Status status;
  std::vector<Counter> counters;
  /// Those that take most of the disk come first.
  std::vector<Dataset> datasets;
  /// The caller's name, unless it is a visitor.
  std::optional<std::string> viewer;
  /// How many users keep more than nine tenths of their quota.
  uint64_t users_near_quota = 0;

  uint64_t counter(std::string_view name) const;
};

/// Users' text as it is, or quoted if it has control characters or broken UTF-8 to escape.
std::string legible(std::string_view text);

/// In Prometheus's text format.
std::string metrics_for(const Overview& overview);

/// A whole HTML page, with no script. Its one style sheet is `page_style()`.
std::string page_for(const Overview& overview, bool healthy, bool may_sign_in);
std::string_view page_style();

}  // namespace tensorstash::daemon
