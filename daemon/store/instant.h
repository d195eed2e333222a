#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tensorstash::daemon {

using Instant = std::chrono::steady_clock::time_point;

/// When something was that a request says is `age_ms` old. Ages count from the request's arrival, since answering it
/// may take any time.
inline Instant ago(Instant arrived, uint64_t age_ms) {
  constexpr uint64_t age_ms_max = uint64_t{1} << 40;  // 35 years, which no clock overflows with.
  return arrived - std::chrono::milliseconds(std::min(age_ms, age_ms_max));
}

}  // namespace tensorstash::daemon
