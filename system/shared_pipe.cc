#include "system/shared_pipe.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace tensorstash {

struct SharedPipe::Shared {
  std::array<uint8_t, capacity> ring;
  /// The daemon's position.
  std::atomic<uint32_t> taken;
};

Fd SharedPipe::create() {
  Fd memory(::memfd_create("tensorstash-frames", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), sizeof(Shared)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    fail_errno("make shared memory");
  }
  return memory;
}

SharedPipe::SharedPipe(const Fd& memory)
    : shared_(
          static_cast<Shared*>(::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0))) {
  if (shared_ == MAP_FAILED) fail_errno("map shared memory");
}

SharedPipe::~SharedPipe() { ::munmap(shared_, sizeof(Shared)); }

bool SharedPipe::has_room(size_t bytes) const {
  return position_ - shared_->taken.load(std::memory_order_acquire) + bytes <= capacity;
}

bool SharedPipe::wait_for_room(size_t bytes, std::chrono::milliseconds timeout) const {
  const timespec limit{timeout.count() / 1000, timeout.count() % 1000 * 1'000'000};
  while (true) {
    const uint32_t taken = shared_->taken.load(std::memory_order_acquire);
    if (position_ - taken + bytes <= capacity) return true;
    // std::atomic::wait does not work across processes.
    if (::syscall(SYS_futex, &shared_->taken, FUTEX_WAIT, taken, &limit) != 0 && errno != EAGAIN) return false;
  }
}

void SharedPipe::put(Bytes bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), capacity - position_ % capacity);
    std::memcpy(&shared_->ring[position_ % capacity], bytes.data(), count);
    position_ += static_cast<uint32_t>(count);
    bytes = bytes.subspan(count);
  }
}

void SharedPipe::take(MutableBytes out) {
  while (!out.empty()) {
    const size_t count = std::min(out.size(), capacity - position_ % capacity);
    std::memcpy(out.data(), &shared_->ring[position_ % capacity], count);
    position_ += static_cast<uint32_t>(count);
    out = out.subspan(count);
  }
  shared_->taken.store(position_, std::memory_order_release);
  ::syscall(SYS_futex, &shared_->taken, FUTEX_WAKE, 1);
}

}  // namespace tensorstash
