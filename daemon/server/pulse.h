#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <utility>

#include "system/workers.h"

namespace tensorstash::daemon {

/// Tells whether a pool of threads is alive: whether it finishes tasks, however far behind it is.
class Pulse {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Pulse(Workers& pool) : pool_(pool) {}

  /// Returns whether the pool has finished a task since the last call, and sees that it has one to finish.
  /// Call it from one thread at a time.
  bool check() {
    const uint64_t finished = pool_.finished();
    const bool alive = std::exchange(finished_, finished) != finished;
    if (alive) last_sign_ = Clock::now();
    if (!probing_->exchange(true)) pool_.post([probing = probing_] { *probing = false; });
    return alive;
  }

  /// From any thread.
  Clock::duration silence() const { return Clock::now() - last_sign_.load(); }

 private:
  Workers& pool_;
  uint64_t finished_ = 0;
  std::atomic<Clock::time_point> last_sign_ = Clock::now();
  const std::shared_ptr<std::atomic<bool>> probing_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace tensorstash::daemon
