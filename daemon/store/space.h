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

  /// Room that stays counted for as long as this lives.
  using Promise = std::shared_ptr<const void>;

  /// Files and folders count in whole blocks of this size.
  static constexpr uint64_t block_bytes = 4096;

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
  /// room is then to spare. Throws ResourceExhausted, with the figures. Hold no lock of the Store's.
  uint64_t charge(Version& version, uint64_t bytes);
  /// The same for a version that is about to be made. Its `sparse_bytes` take nothing of the disk yet. Keep the result
  /// until it has been made.
  Promise charge_new(Owner owner, uint64_t bytes, uint64_t sparse_bytes);
  /// Counts `bytes` that have been written without a charge. It never evicts or refuses.
  void add_unforeseen(Version& version, uint64_t bytes);

  /// Evicts what has been idle too long, and what is over a limit. Call it every second or so.
  void tidy();

 private:
  struct Demand {
    uid_t user = 0;
    uint64_t bytes = 0;
    uint64_t sparse_bytes = 0;
  };
  struct Shortage {
    enum class Of : uint8_t { user, store, disk };
    uint64_t bytes = 0;
    Of of = Of::disk;
    /// Of the disk: what is free, and the reserve.
    uint64_t used = 0;
    uint64_t limit = 0;
  };
  using Candidates = std::vector<std::shared_ptr<Version>>;

  /// Calls `take` with mutex_ held, once there is room. Returns how much is left.
  uint64_t make_room(const Demand& demand, const std::function<void()>& take);
  [[noreturn]] void refuse(const Demand& demand, const Shortage& shortage);
  Candidates candidates_for(uid_t user, const Shortage& shortage) const;
  bool evict_first_of(const Candidates& candidates, uint64_t bytes);
  uint64_t evict(const std::shared_ptr<Version>& version, uint64_t bytes);

  // With mutex_ held.
  Shortage shortage(const Demand& demand);
  void add(const Demand& demand);
  void count();
  void measure_disk();

  Registry& registry_;
  Counters& counters_;
  const Path folder_;
  const Evictor evict_;

  /// Held while evicting, which only those who lack room wait for. It comes before the Store's locks and mutex_.
  std::mutex evicting_;
  mutable std::mutex mutex_;
  SpaceLimits limits_;
  /// Charges add to it and nothing takes from it, so it is counted afresh before anything is evicted or refused.
  Usage usage_;
  std::vector<std::weak_ptr<const Demand>> promised_;
};

}  // namespace tensorstash::daemon
