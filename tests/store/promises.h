#pragma once

#include <stdexcept>

#include "tests/store/support/rig.h"

namespace tensorstash::test {

struct BrokenPromise : std::logic_error {
  using std::logic_error::logic_error;
};

/// What is under one name.
struct State {
  struct Fill {
    /// A fill holds all of `flushed`, and nothing but what was `written`.
    Elements flushed;
    Elements written;
    std::optional<uint64_t> length;

    bool is_complete() const { return length == written.size(); }
  };

  std::optional<Elements> sealed;
  std::optional<Fill> fill;
};

/// For each name, the states that the answers so far allow. The last is the one that clients act on.
using Promises = std::map<std::string, std::vector<State>>;

/// Reads all that is under a name that has no writer. Throws BrokenPromise unless it is one of the `allowed`.
State observe(OpenStore& open, const std::string& name, const std::vector<State>& allowed);

/// Throws BrokenPromise if a store that has just opened has a damaged file, or a byte that no version owns.
void check_tidy(OpenStore& open, const Path& folder);

}  // namespace tensorstash::test
