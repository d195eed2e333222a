#include "daemon/objects/errand.h"

#include "codec/fail.h"
#include "system/workers.h"

namespace tensorstash::daemon {
namespace {

/// More than the daemon has callers. With that many stuck, further errands time out before they start.
constexpr unsigned threads_max = 1024;

/// Never destroyed, since that would wait for those that are stuck.
Workers& runners() {
  static auto* const pool = new Workers(threads_max);
  return *pool;
}

}  // namespace

Errand::Errand(const Attempt& attempt)
    : callers_(&attempt), own_{attempt.patience, [this](uint64_t bytes) { with_caller([&] { tell(bytes); }); }} {}

void Errand::run(const Attempt& attempt, const std::string& what, std::function<void(Errand&)> work) {
  const auto errand = std::make_shared<Errand>(attempt);
  runners().post([errand, work = std::move(work)]() mutable {
    std::unique_lock lock(errand->mutex_);
    if (errand->callers_ == nullptr) return;
    lock.unlock();
    std::exchange(work, nullptr)(*errand);
    lock.lock();
    errand->has_ended_ = true;
    errand->ended_.notify_one();
  });
  errand->wait(what);
}

void Errand::with_caller(const std::function<void()>& use) {
  const std::lock_guard lock(mutex_);
  if (callers_ == nullptr) fail(Code::unavailable, "the caller has left");
  use();
  last_tick_ = Patience::Clock::now();
}

void Errand::tell(uint64_t bytes) {
  reached_ = bytes;
  if (callers_->on_progress) callers_->on_progress(bytes);
}

void Errand::wait(const std::string& what) {
  std::unique_lock lock(mutex_);
  try {
    while (!ended_.wait_for(lock, Patience::tick_interval, [this] { return has_ended_; })) {
      if (Patience::Clock::now() - last_tick_ > own_.patience) {
        fail(Code::unavailable, "{} has not answered for {:g} s; check its mount and its file server", what,
             std::chrono::duration<double>(own_.patience).count());
      }
      tell(reached_);
    }
  } catch (...) {
    callers_ = nullptr;
    throw;
  }
}

}  // namespace tensorstash::daemon
