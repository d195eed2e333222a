#pragma once

#include <chrono>
#include <cstdint>

#include "daemon/objects/object_store.h"

namespace tensorstash::daemon {

/// Keeps an Attempt's terms for the length of one call.
class Patience {
 public:
  using Clock = std::chrono::steady_clock;
  /// The longest wait between two calls of `tick`.
  static constexpr std::chrono::milliseconds tick_interval{50};

  explicit Patience(const Attempt& attempt) : attempt_(attempt) {}

  Clock::duration whole() const { return attempt_.patience; }
  Clock::duration left() const { return whole() - (Clock::now() - last_progress_); }
  /// Counts as progress, though no bytes moved.
  void renew();
  /// The call has come as far as `bytes`. Covering old ground again is no progress, so that retries end.
  void reach(uint64_t bytes);

  /// Tells the watcher, who may throw.
  void tick();
  bool watcher_threw() const { return watcher_threw_; }
  /// Waits before another try, at random and longer each time. Returns false if there is no time for one.
  bool back_off();

 private:
  static constexpr std::chrono::milliseconds pause_min{40};
  static constexpr std::chrono::milliseconds pause_max{4000};

  const Attempt& attempt_;
  Clock::time_point last_progress_ = Clock::now();
  Clock::duration pause_ = pause_min;
  uint64_t reached_ = 0;
  bool watcher_threw_ = false;
};

}  // namespace tensorstash::daemon
