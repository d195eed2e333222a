#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>

#include "daemon/objects/patience.h"

namespace tensorstash::daemon {

/// Work on a thread of its own, which its caller can walk away from. Nothing interrupts a system call on a mount whose
/// server has gone, so that is the only way to give it a timeout.
class Errand {
 public:
  /// Returns once `work`, which must not throw, has ended and been destroyed. Throws what the watcher throws, or
  /// Unavailable, naming `what`, if the work's patience has had no tick for too long. The work then lives on until its
  /// next tick, so it must own all that it uses outside `with_caller`.
  static void run(const Attempt& attempt, const std::string& what, std::function<void(Errand&)> work);
  explicit Errand(const Attempt& attempt);

  Patience& patience() { return patience_; }
  /// Runs `use` while the caller is sure to wait, or throws if it has left. `use` must not wait for the mount.
  void with_caller(const std::function<void()>& use);

 private:
  void tell(uint64_t bytes);
  void wait(const std::string& what);

  std::mutex mutex_;
  std::condition_variable ended_;
  /// Null once the caller has left.
  const Attempt* callers_;
  bool has_ended_ = false;
  uint64_t reached_ = 0;
  Patience::Clock::time_point last_tick_ = Patience::Clock::now();
  const Attempt own_;
  Patience patience_{own_};
};

}  // namespace tensorstash::daemon
