// Removing what can be made or fetched again. Space chooses what and when.

#include <spdlog/spdlog.h>

#include "codec/fail.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

uint64_t Store::evict(const std::shared_ptr<Version>& version, uint64_t bytes) {
  const auto manifest = version->manifest();
  if (manifest->has_copy() && trim_copy_ && bytes < version->occupied_bytes()) {
    if (const uint64_t freed = trim_copy_(version, bytes); freed > 0) return freed;
  }
  // Before the lock too, which a writer may hold for a whole sync.
  if (version->is_open()) return 0;
  const std::shared_ptr<Slot> slot = slot_for(place_of(*manifest));
  const std::lock_guard lock(slot->mutex);
  const auto [sealed, filling] = registry_.find(slot->place);
  const bool is_listed = version == sealed || version == filling;
  if (!is_listed || !is_evictable(*version->manifest()) || !slot->writers.empty() || version->is_open()) return 0;
  const uint64_t freed = version->occupied_bytes();
  registry_.settle();
  registry_.retire(version);
  spdlog::info("evicted {}", quote(slot->name()));
  return freed;
}

size_t Store::keep_house() {
  sync();
  // First, so that nothing is evicted to make up for what has been released.
  const size_t still_open = registry_.sweep();
  try {
    space_.tidy();
  } catch (const std::exception& error) {
    spdlog::warn("cannot look after the store's space: {}", error.what());
  }
  return still_open;
}

}  // namespace tensorstash::daemon
