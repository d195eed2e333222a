#pragma once

#include <atomic>
#include <cstdint>

namespace tensorstash::daemon {

/// What has happened since the daemon started.
struct Counters {
  using Counter = std::atomic<uint64_t>;

  Counter written_raw_bytes = 0;
  Counter written_stored_bytes = 0;
  /// Elements that a cache's reader asked for and had to compute.
  Counter cache_misses = 0;
  Counter evictions = 0;
  Counter evicted_bytes = 0;
  /// Writes that were refused for want of room, and that failed on the disk.
  Counter space_refusals = 0;
  Counter write_failures = 0;
  Counter access_refusals = 0;
  Counter remote_sent_bytes = 0;
  Counter remote_received_bytes = 0;
  Counter remote_failures = 0;
};

}  // namespace tensorstash::daemon
