#include "system/workers.h"

#include "codec/fail.h"
#include "system/process.h"

namespace tensorstash {
namespace {
constexpr std::chrono::seconds idle_time_max{10};
}  // namespace

Workers::~Workers() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  has_work_.notify_all();
  has_left_.wait(lock, [this] { return threads_ == 0; });
}

void Workers::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    if (tasks_.size() >= idle_ && threads_ < size_ && start_background_thread([this] { work(); })) ++threads_;
    if (threads_ == 0) fail(Code::resource_exhausted, "cannot start a thread");
    tasks_.push_back(std::move(task));
  }
  has_work_.notify_one();
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    has_work_.wait_for(lock, idle_time_max, [this] { return stopping_ || !tasks_.empty(); });
    --idle_;
    if (tasks_.empty() && !stopping_ && threads_ == 1) continue;  // The last one stays, so that `post` cannot fail.
    if (tasks_.empty()) break;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    ++finished_;
    lock.lock();
  }
  --threads_;
  has_left_.notify_all();
}

}  // namespace tensorstash
