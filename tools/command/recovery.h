#pragma once

#include <string>
#include <vector>

#include "client/stash.h"

namespace tensorstash::command {

/// What `verify` found.
struct Findings {
  struct Checked {
    DatasetInfo dataset;
    Verification verification;
  };
  std::vector<Checked> datasets;
  /// These are not checked, since they would have to be fetched.
  std::vector<DatasetInfo> read_through;
  /// As in DaemonStatus. Nothing tells whose versions these were, so they count against any name.
  std::vector<std::string> unreadable;

  bool ok() const;
};

/// Checks one name's versions, or all that the caller can read. That puts off no cache's eviction.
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
