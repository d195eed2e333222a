#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

namespace tensorstash {

/// Never 0, and different in a forked child.
uint64_t process_generation();

/// The cores that this process may use, by its affinity and its control group's quota.
unsigned usable_cores();
/// The machine's memory, or its control group's limit.
uint64_t usable_memory_bytes();

/// Starts a detached thread that leaves the process's signals to the program's own threads. Returns whether it could.
bool start_background_thread(const std::function<void()>& body);
bool is_background_thread();

/// A T for each process. A forked child makes its own on first use, and never touches or destroys the one that it
/// inherited, whose locks may be held by threads that it does not have. Thread-safe.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    const Owned* owned = owned_.load();
    if (owned != nullptr && owned->process == process_generation()) delete owned;
  }

  T& get() {
    Owned* owned = owned_.load(std::memory_order_acquire);
    if (owned != nullptr && owned->process == process_generation()) return owned->value;
    auto fresh = std::make_unique<Owned>();
    return owned_.compare_exchange_strong(owned, fresh.get()) ? fresh.release()->value : owned->value;
  }
  T* operator->() { return &get(); }

 private:
  struct Owned {
    uint64_t process = process_generation();
    T value;
  };
  std::atomic<Owned*> owned_ = nullptr;
};

/// This process's one T. It is never destroyed, so detached threads may use it while the process exits.
template <typename T>
T& process_wide() {
  static auto* const instance = new PerProcess<T>;
  return instance->get();
}

}  // namespace tensorstash
