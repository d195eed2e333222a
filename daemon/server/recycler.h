#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace tensorstash::daemon {

/// Keeps a few used objects for their buffers, since touching fresh pages is slower than encoding. Thread-safe.
template <typename T>
class Recycler {
 public:
  explicit Recycler(size_t kept_max) : kept_max_(kept_max) {}

  std::unique_ptr<T> take() {
    const std::lock_guard lock(mutex_);
    if (kept_.empty()) return std::make_unique<T>();
    std::unique_ptr<T> object = std::move(kept_.back());
    kept_.pop_back();
    return object;
  }

  void give_back(std::unique_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    if (kept_.size() < kept_max_) kept_.push_back(std::move(object));
  }

 private:
  const size_t kept_max_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> kept_;
};

}  // namespace tensorstash::daemon
