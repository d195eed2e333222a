#include "client/core_share.h"

#include <sched.h>
#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "codec/checksum.h"
#include "system/clock.h"
#include "system/process.h"

namespace tensorstash {
namespace {

constexpr uint64_t recount_milliseconds = 100;
constexpr uint64_t active_milliseconds = 1500;
constexpr unsigned signature_bits = 16;

/// Shared among processes. Each writes, at a place that its pid picks, the time and a signature of its cores.
/// Nothing needs cleaning up, since an entry only grows old.
using Board = std::array<std::atomic<uint64_t>, 509>;

Board& board() {
  static Board* const shared = [] {
    const int id =
        ::shmget(static_cast<key_t>(scramble(::geteuid() + 0x7473'7461'7368)), sizeof(Board), IPC_CREAT | 0600);
    void* memory = ::shmat(id, nullptr, 0);
    return reinterpret_cast<intptr_t>(memory) == -1 ? new Board{} : static_cast<Board*>(memory);
  }();
  return *shared;
}

uint64_t signature_of_cores() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  return hash_of({reinterpret_cast<const uint8_t*>(&allowed), sizeof allowed}) >> (64 - signature_bits);
}

struct Share {
  const unsigned cores = usable_cores();
  const uint64_t signature = signature_of_cores();
  const size_t place = static_cast<size_t>(::getpid()) % board().size();
  std::atomic<uint64_t> recount_at = 0;
  std::atomic<unsigned> value = 1;
};

}  // namespace

unsigned core_share() {
  auto& share = process_wide<Share>();
  const uint64_t now = CoarseClock::now().time_since_epoch() / std::chrono::milliseconds(1);
  if (now < share.recount_at.load(std::memory_order_relaxed)) return share.value;
  share.recount_at = now + recount_milliseconds;
  board()[share.place] = now << signature_bits | share.signature;
  const auto active = std::count_if(board().begin(), board().end(), [&](uint64_t entry) {
    const uint64_t time = entry >> signature_bits;
    const bool same_cores = entry - (time << signature_bits) == share.signature;
    return same_cores && time + active_milliseconds > now && time < now + active_milliseconds;
  });
  return share.value = std::max(share.cores / static_cast<unsigned>(std::max<ptrdiff_t>(active, 1)), 1U);
}

}  // namespace tensorstash
