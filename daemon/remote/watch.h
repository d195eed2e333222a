#pragma once

#include <chrono>
#include <functional>

#include "daemon/objects/object_store.h"

namespace tensorstash::daemon {

/// Ties work with the remote to whoever waits for it. Both functions may be called from any thread.
struct Watch {
  /// Throws once nobody waits any more.
  std::function<void()> check = [] {};
  /// Is told how much is done, and of how much.
  std::function<void(uint64_t, uint64_t)> show = [](uint64_t, uint64_t) {};
  std::chrono::milliseconds patience = Attempt().patience;

  Attempt attempt() const {
    return {patience, [this](uint64_t /*bytes*/) { check(); }};
  }
  Watch with_patience(std::chrono::milliseconds time) const { return {check, show, time}; }
  void sleep(std::chrono::milliseconds time) const;

  /// Runs `task` for each number below `count`, on up to `threads` threads. The first failure stops the others, through
  /// the Watch that they are given, and is thrown.
  void in_parallel(size_t count, unsigned threads, const std::function<void(size_t, const Watch&)>& task) const;
};

/// How often a wait looks whether it is still wanted.
constexpr std::chrono::milliseconds watch_interval{50};

}  // namespace tensorstash::daemon
