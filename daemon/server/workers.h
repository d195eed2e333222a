#pragma once

#include <functional>
#include <memory>

namespace tensorstash::daemon {

/// A pool of threads, behind a header that spares its users Asio's. Tasks must not throw.
class Workers {
 public:
  explicit Workers(unsigned threads);
  /// Waits for every task.
  ~Workers();

  unsigned size() const { return size_; }
  void post(std::function<void()> task);

 private:
  struct Pool;
  unsigned size_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace tensorstash::daemon
