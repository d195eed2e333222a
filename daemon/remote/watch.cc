#include "daemon/remote/watch.h"

#include <atomic>
#include <mutex>
#include <thread>

#include "codec/fail.h"
#include "system/workers.h"

namespace tensorstash::daemon {

void Watch::sleep(std::chrono::milliseconds time) const {
  for (; time.count() > 0; time -= watch_interval) {
    check();
    std::this_thread::sleep_for(std::min(time, watch_interval));
  }
}

void Watch::in_parallel(size_t count, unsigned threads, const std::function<void(size_t, const Watch&)>& task) const {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto check_all = [&] {
    if (failed) fail(Code::unavailable, "another transfer has failed");
    check();
  };
  const Watch shared{check_all, show, patience};
  const auto work = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        check_all();
        task(i, shared);
      }
    } catch (const std::exception&) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    Workers others(threads);
    for (size_t i = 1; i < std::min<size_t>(count, threads); ++i) others.post(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tensorstash::daemon
