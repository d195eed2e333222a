#pragma once

#include <chrono>
#include <deque>
#include <mutex>

#include "codec/status.pb.h"

namespace tensorstash::daemon {

/// The rates of reading and writing over the last quarter of an hour. Thread-safe.
class Throughput {
 public:
  static constexpr std::chrono::seconds step{5};
  static constexpr size_t steps_max = 180;

  /// Takes the totals so far. Call it at least once a step; steps that it missed share what happened evenly.
  void sample(uint64_t read_bytes, uint64_t written_bytes);
  void describe(wire::Status& out) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Pair {
    uint64_t read = 0;
    uint64_t written = 0;
  };

  mutable std::mutex mutex_;
  Clock::time_point sampled_ = Clock::now();
  Clock::time_point step_start_ = sampled_;
  Pair totals_;
  std::deque<Pair> rates_;
};

}  // namespace tensorstash::daemon
