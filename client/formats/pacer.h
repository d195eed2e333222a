#pragma once

#include "client/interrupt.h"
#include "system/clock.h"

namespace tensorstash::formats {

/// Heeds interrupts, though not so often that it would keep taking Python's lock. Cheap enough for every element.
class Pacer {
 public:
  void check() {
    const CoarseClock::time_point now = CoarseClock::now();
    if (now < next_) return;
    next_ = now + std::chrono::milliseconds(50);
    check_interrupt();
  }

 private:
  CoarseClock::time_point next_;
};

}  // namespace tensorstash::formats
