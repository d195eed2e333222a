#pragma once

#include <string>
#include <vector>

#include "client/stash.h"

namespace tensorstash::command {

/// What `verify` found.
struct Findings {
  struct Checked {
    std::string name;
    uint64_t length = 0;
    Verification verification;
  };
  std::vector<Checked> datasets;
  /// Names with a version that is still filling, which cannot be checked.
  std::vector<std::string> filling;
  /// As in DaemonStatus. Nothing tells whose versions these were, so they count against any name.
  std::vector<std::string> unreadable;

  bool ok() const;
};

/// Checks one dataset, or all of them.
Findings verify(const Stash& stash, const std::optional<std::string>& name);

struct Salvaged {
  std::string name;
  std::string new_name;
  uint64_t copied = 0;
  std::vector<Verification::BadElement> left_out;
};

/// Copies the elements that can be read, in order, to a new dataset. Throws DataLoss if all are damaged.
Salvaged salvage(const Stash& stash, const std::string& name, const std::string& new_name);

}  // namespace tensorstash::command
