#include "daemon/objects/patience.h"

#include <algorithm>
#include <thread>

#include "system/random.h"

namespace tensorstash::daemon {

void Patience::renew() {
  last_progress_ = Clock::now();
  pause_ = pause_min;
}

void Patience::reach(uint64_t bytes) {
  if (bytes <= reached_) return;
  reached_ = bytes;
  renew();
}

void Patience::tick() {
  if (!attempt_.on_progress) return;
  watcher_threw_ = true;
  attempt_.on_progress(reached_);
  watcher_threw_ = false;
}

bool Patience::back_off() {
  const Clock::duration pause = pause_ / 2 + Clock::duration(random_bits() % (pause_.count() / 2));
  pause_ = std::min<Clock::duration>(pause_ * 2, pause_max);
  // The last try keeps some time to be answered in.
  const Clock::duration spare = left() - whole() / 10;
  if (spare <= Clock::duration::zero()) return false;
  for (const auto end = Clock::now() + std::min(pause, spare); Clock::now() < end;) {
    tick();
    std::this_thread::sleep_until(std::min(end, Clock::now() + tick_interval));
  }
  return true;
}

}  // namespace tensorstash::daemon
