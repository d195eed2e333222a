#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace tensorstash {

/// A pool of up to `size` threads, which come with the work and leave when there has been none for a while.
/// So a pool for work that only waits can be large. Tasks must not throw.
class Workers {
 public:
  explicit Workers(unsigned size) : size_(size) {}
  /// Waits for every task.
  ~Workers();

  unsigned size() const { return size_; }
  void post(std::function<void()> task);
  /// How many tasks have run to their end.
  uint64_t finished() const { return finished_; }

 private:
  void work();

  const unsigned size_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_left_;
  std::deque<std::function<void()>> tasks_;
  unsigned threads_ = 0;
  unsigned idle_ = 0;
  bool stopping_ = false;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace tensorstash
