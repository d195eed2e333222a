#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <mutex>

namespace tensorstash::daemon {

/// The memory for large frames that are being received or sent. Connections take turns at it, in the order in which
/// they asked. Thread-safe.
class FrameBudget {
 public:
  /// One connection's part.
  class Share {
   public:
    explicit Share(FrameBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { release(); }

    /// Takes `bytes` now or joins the queue, and calls `wake` when its turn has come. A share that is held stays as
    /// it is, so that no holder ever waits for another.
    void ask(size_t bytes, std::function<void()> wake) {
      const std::lock_guard lock(budget_.mutex_);
      if (bytes_ > 0) return;
      bytes_ = std::min(bytes, budget_.total_);
      if (budget_.queue_.empty() && grant()) return;
      wake_ = std::move(wake);
      budget_.queue_.push_back(this);
    }

    bool is_held() const {
      const std::lock_guard lock(budget_.mutex_);
      return held_;
    }

    void release() {
      if (bytes_ == 0) return;
      const std::lock_guard lock(budget_.mutex_);
      std::deque<Share*>& queue = budget_.queue_;
      if (held_) {
        budget_.taken_ -= bytes_;
      } else {
        std::erase(queue, this);
      }
      bytes_ = 0;
      held_ = false;
      for (; !queue.empty() && queue.front()->grant(); queue.pop_front()) queue.front()->wake_();
    }

   private:
    bool grant() {
      held_ = budget_.taken_ + bytes_ <= budget_.total_;
      if (held_) budget_.taken_ += bytes_;
      return held_;
    }

    FrameBudget& budget_;
    size_t bytes_ = 0;
    bool held_ = false;
    std::function<void()> wake_;
  };

  explicit FrameBudget(size_t total) : total_(total) {}

  bool has_queue() const {
    const std::lock_guard lock(mutex_);
    return !queue_.empty();
  }

 private:
  const size_t total_;
  mutable std::mutex mutex_;
  size_t taken_ = 0;
  std::deque<Share*> queue_;
};

}  // namespace tensorstash::daemon
