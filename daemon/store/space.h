#pragma once

#include <functional>
#include <mutex>

#include "daemon/store/counters.h"
#include "daemon/store/registry.h"
#include "daemon/store/space_limits.h"

namespace tensorstash::daemon {

/// Keeps the store and each user within their limits, by evicting what can be made or fetched again. Thread-safe.
class Space {
 public:
  /// Frees what it can of a version that is evictable, up to about `bytes`. Returns how much that was.
  using Evictor = std::function<uint64_t(const std::shared_ptr<Version>& version, uint64_t bytes)>;

  struct Usage {
    uint64_t total_bytes = 0;
    std::map<uid_t, uint64_t> user_bytes;
    /// Of the file system.
    uint64_t free_bytes = 0;
    uint64_t reserve_bytes = 0;
  };

  Space(Registry& registry, Counters& counters, Path folder, Evictor evict);

  void set_limits(SpaceLimits limits);
  SpaceLimits limits() const;
  static std::optional<uint64_t> limit_of(const SpaceLimits& limits, uid_t user);
  /// Counts afresh. Deleted versions count while they are open, and a segment counts once however many share it.
  Usage usage();
  /// How large an evictable version could grow, if all others that can be evicted were.
  uint64_t room_for(const Version& version);

  /// Counts `bytes` that are about to be written to a version, after evicting for them if need be. Returns how much
  /// room the disk then has to spare. Throws ResourceExhausted, with the figures. Hold no lock of the Store's.
  uint64_t charge(Version& version, uint64_t bytes);
  /// The same for a version that is about to be made. Its `sparse_bytes` take nothing of the disk yet.
  void charge_new(Owner owner, uint64_t bytes, uint64_t sparse_bytes);

  /// Evicts what has been idle too long, and what is over a limit that has been lowered. Call it every second or so.
  void tidy();

 private:
  struct Shortage {
    uint64_t bytes = 0;
    /// Whether only the user's own data can make up for it.
    bool of_user = false;
    std::string reason;
  };

  uint64_t make_room(uid_t user, uint64_t bytes, uint64_t sparse_bytes);
  Shortage shortage(uid_t user, uint64_t bytes, uint64_t sparse_bytes);
  bool evict_for(uid_t user, const Shortage& shortage);
  uint64_t evict(const std::shared_ptr<Version>& version, uint64_t bytes);
  void count();
  void measure_disk();

  Registry& registry_;
  Counters& counters_;
  const Path folder_;
  const Evictor evict_;

  mutable std::mutex mutex_;
  SpaceLimits limits_;
  /// Charges add to it and nothing takes from it, so it is counted afresh before anything is evicted or refused.
  Usage usage_;
  bool limits_changed_ = false;
};

}  // namespace tensorstash::daemon
