#pragma once

#include <chrono>
#include <ctime>

namespace tensorstash {

/// A steady clock that is good to a few milliseconds, and cheap enough to read for every element.
/// All of a host's processes see the same time.
struct CoarseClock {
  using time_point = std::chrono::time_point<CoarseClock, std::chrono::nanoseconds>;

  static time_point now() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time_point(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
  }
};

/// How long ago this process started, or was forked.
std::chrono::milliseconds process_age();

}  // namespace tensorstash
