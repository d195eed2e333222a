#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>

namespace tensorstash::daemon {

/// An unset limit is none.
struct SpaceLimits {
  std::optional<uint64_t> total_bytes;
  /// For each user who is not in `users`.
  std::optional<uint64_t> user_bytes;
  std::map<uid_t, std::optional<uint64_t>> users;
  /// What to leave free on the disk. By default 2% of it, and at most 2 GiB.
  std::optional<uint64_t> reserve_bytes;
  /// A cache or a read-through copy goes once nobody has had it open for this long.
  std::optional<std::chrono::seconds> cache_idle;
};

}  // namespace tensorstash::daemon
