#include "client/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>

#include "codec/bytes.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "system/mapping.h"
#include "system/process.h"

namespace tensorstash {
namespace {

constexpr size_t alignment = 64;
constexpr size_t pooled_block_bytes_min = 64 * limits::KiB;
constexpr size_t pool_bytes_max = 512 * limits::MiB;
constexpr size_t pool_blocks_max = 256;
constexpr std::chrono::seconds idle_time{1};

/// Rounds up by at most an eighth, so that batches of nearly the same size share blocks.
size_t size_class(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 8, bytes > huge_page_bytes ? huge_page_bytes : 0);
  return (bytes + step - 1) / step * step;
}

class Pool {
 public:
  /// The most recently used block that fits without much waste, as it is the likeliest to be in cache.
  MutableBytes take(size_t bytes) {
    {
      const std::lock_guard lock(mutex_);
      const auto found = std::find_if(unused_.begin(), unused_.end(), [&](MutableBytes block) {
        return block.size() >= bytes && block.size() / 2 <= bytes;
      });
      if (found != unused_.end()) {
        const MutableBytes block = *found;
        unused_.erase(found);
        unused_bytes_ -= block.size();
        return block;
      }
    }
    bytes = size_class(bytes);
    void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) fail(Code::resource_exhausted, "cannot allocate {} bytes of memory", bytes);
    if (bytes >= huge_page_bytes) ::madvise(start, bytes, MADV_HUGEPAGE);
    return {static_cast<uint8_t*>(start), bytes};
  }

  void give_back(MutableBytes block) {
    if (block.size() > pool_bytes_max) {
      ::munmap(block.data(), block.size());
      return;
    }
    const std::lock_guard lock(mutex_);
    unused_.push_front(block);
    unused_bytes_ += block.size();
    while (unused_bytes_ > pool_bytes_max || unused_.size() > pool_blocks_max) release_oldest();
    in_use_ = true;
    if (!watched_) watched_ = start_background_thread([this] { release_when_idle(); });
  }

 private:
  void release_when_idle() {
    std::unique_lock lock(mutex_);
    while (std::exchange(in_use_, false)) {
      lock.unlock();
      std::this_thread::sleep_for(idle_time);
      lock.lock();
    }
    while (!unused_.empty()) release_oldest();
    watched_ = false;
  }

  void release_oldest() {
    ::munmap(unused_.back().data(), unused_.back().size());
    unused_bytes_ -= unused_.back().size();
    unused_.pop_back();
  }

  std::mutex mutex_;
  std::deque<MutableBytes> unused_;
  size_t unused_bytes_ = 0;
  bool in_use_ = false;
  bool watched_ = false;
};

}  // namespace

Block allocate_block(size_t bytes) {
  if (bytes < pooled_block_bytes_min) {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): this is how to ask for one allocation of a run-time size.
    auto owner = std::make_shared_for_overwrite<uint8_t[]>(bytes + alignment + slack_bytes);
    uint8_t* start = owner.get() + (0 - reinterpret_cast<uintptr_t>(owner.get())) % alignment;
    return {std::move(owner), start};
  }
  const MutableBytes block = process_wide<Pool>().take(bytes + slack_bytes);
  return {block.data(), [block](uint8_t* /*start*/) { process_wide<Pool>().give_back(block); }};
}

}  // namespace tensorstash
