#pragma once

#include <cstdint>
#include <ctime>

#include "client/interrupt.h"

namespace tensorstash::formats {

/// Heeds interrupts, though not so often that it would keep taking Python's lock. Cheap enough for every element.
class Pacer {
 public:
  void check() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const int64_t now = time.tv_sec * 1'000'000'000 + time.tv_nsec;
    if (now < next_nanoseconds_) return;
    next_nanoseconds_ = now + 50'000'000;
    check_interrupt();
  }

 private:
  int64_t next_nanoseconds_ = 0;
};

}  // namespace tensorstash::formats
