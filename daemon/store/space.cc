#include "daemon/store/space.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <unordered_set>

#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/size_text.h"
#include "daemon/access/users.h"

namespace tensorstash::daemon {
namespace {

constexpr uint64_t reserve_share = 50;
constexpr uint64_t reserve_bytes_max = 2048 * limits::MiB;

uint64_t excess(uint64_t wanted, uint64_t limit) { return wanted - std::min(wanted, limit); }

uid_t user_holding(const Version& version) { return user_of(owner_of(*version.manifest())); }

uint64_t padding_of(uint64_t file_bytes) { return (0 - file_bytes) % Space::block_bytes; }

/// What a version adds to those that hold the `counted` segments, to which it adds its own.
uint64_t bytes_of_version(const Version& version, std::unordered_set<uint64_t>& counted) {
  const auto manifest = version.manifest();
  uint64_t bytes = version.occupied_bytes() + Space::block_bytes;
  if (is_partial_copy(*manifest)) return bytes;
  bytes += 2 * padding_of(manifest->ByteSizeLong()) + padding_of(index_length(*manifest) * sizeof(uint64_t));
  for (const Manifest::Segment& segment : manifest->segments()) {
    const uint64_t size = size_on_disk(segment);
    const bool is_shared = !manifest->has_copy() && !counted.insert(segment.id()).second;
    bytes = is_shared ? excess(bytes, size) : bytes + padding_of(size);
  }
  return bytes;
}

/// The most that evicting it could free. A copy gives up blocks even while it is open.
uint64_t evictable_bytes(const Version& version) {
  std::unordered_set<uint64_t> none;
  return version.manifest()->has_copy() || !version.is_open() ? bytes_of_version(version, none) : 0;
}

}  // namespace

Space::Space(Registry& registry, Counters& counters, Path folder, Evictor evict)
    : registry_(registry), counters_(counters), folder_(std::move(folder)), evict_(std::move(evict)) {}

void Space::set_limits(SpaceLimits limits) {
  const std::lock_guard lock(mutex_);
  limits_ = std::move(limits);
  count();
}

SpaceLimits Space::limits() const {
  const std::lock_guard lock(mutex_);
  return limits_;
}

std::optional<uint64_t> Space::limit_of(const SpaceLimits& limits, uid_t user) {
  const auto found = limits.users.find(user);
  return found == limits.users.end() ? limits.user_bytes : found->second;
}

Space::Usage Space::usage() {
  const std::lock_guard lock(mutex_);
  count();
  measure_disk();
  return usage_;
}

void Space::add(const Demand& demand) {
  usage_.total_bytes += demand.bytes + demand.sparse_bytes;
  usage_.user_bytes[demand.user] += demand.bytes + demand.sparse_bytes;
}

void Space::count() {
  usage_.total_bytes = 0;
  usage_.user_bytes.clear();
  for (const auto& promise : promised_) {
    if (const auto demand = promise.lock()) add(*demand);
  }
  // For each user, since two may have pulled one dataset into files of their own.
  std::map<uid_t, std::unordered_set<uint64_t>> counted;
  for (const auto& version : registry_.on_disk()) {
    const uid_t user = user_holding(*version);
    add({user, bytes_of_version(*version, counted[user])});
  }
}

void Space::measure_disk() {
  const std::filesystem::space_info disk = std::filesystem::space(folder_);
  // Some file systems, such as ramfs, have no size.
  usage_.free_bytes = disk.capacity == 0 ? uint64_t{1} << 62 : disk.available;
  usage_.reserve_bytes = limits_.reserve_bytes.value_or(std::min(disk.capacity / reserve_share, reserve_bytes_max));
}

uint64_t Space::room_for(const Version& version) {
  const Usage used = usage();
  const SpaceLimits allowed = limits();
  const uid_t user = user_holding(version);
  uint64_t evictable = 0;
  uint64_t users_evictable = 0;
  for (const auto& other : registry_.all()) {
    if (!is_evictable(*other->manifest()) || (other.get() != &version && other->is_open())) continue;
    evictable += other->occupied_bytes();
    if (user_holding(*other) == user) users_evictable += other->occupied_bytes();
  }
  uint64_t room = excess(used.free_bytes + evictable, used.reserve_bytes);
  if (allowed.total_bytes) room = std::min(room, excess(*allowed.total_bytes, excess(used.total_bytes, evictable)));
  if (const auto limit = limit_of(allowed, user); limit && used.user_bytes.contains(user)) {
    room = std::min(room, excess(*limit, excess(used.user_bytes.at(user), users_evictable)));
  }
  return room;
}

uint64_t Space::charge(Version& version, uint64_t bytes) {
  return make_room({user_holding(version), bytes}, [&] { version.occupy(bytes); });
}

Space::Promise Space::charge_new(Owner owner, uint64_t bytes, uint64_t sparse_bytes) {
  const auto demand = std::make_shared<const Demand>(Demand{user_of(owner), bytes, sparse_bytes});
  make_room(*demand, [&] {
    std::erase_if(promised_, [](const auto& promise) { return promise.expired(); });
    promised_.push_back(demand);
  });
  return demand;
}

void Space::add_unforeseen(Version& version, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  version.occupy(bytes);
  add({user_holding(version), bytes});
}

uint64_t Space::make_room(const Demand& demand, const std::function<void()>& take) {
  std::unique_lock evicting(evicting_, std::defer_lock);
  for (bool can_evict = true;;) {
    std::unique_lock lock(mutex_);
    if (evicting) count();
    const Shortage lacking = shortage(demand);
    // With no reserve, the disk has the last word: it may compress, or have more than it says.
    const bool may_try = !can_evict && lacking.of == Shortage::Of::disk && lacking.limit == 0;
    if (lacking.bytes == 0 || may_try) {
      take();
      add(demand);
      const uint64_t of_user = limit_of(limits_, demand.user).value_or(UINT64_MAX) - usage_.user_bytes[demand.user];
      return std::min({of_user, limits_.total_bytes.value_or(UINT64_MAX) - usage_.total_bytes,
                       excess(usage_.free_bytes, usage_.reserve_bytes + demand.bytes)});
    }
    lock.unlock();
    if (!can_evict) {
      evicting.unlock();
      refuse(demand, lacking);
    }
    if (!evicting) {
      evicting.lock();
      registry_.sweep();
      continue;
    }
    // Nothing goes for a demand that would be refused all the same.
    const Candidates candidates = candidates_for(demand.user, lacking);
    uint64_t could_free = 0;
    for (size_t i = 0; i < candidates.size() && could_free < lacking.bytes; ++i) {
      could_free += evictable_bytes(*candidates[i]);
    }
    can_evict = could_free >= lacking.bytes && evict_first_of(candidates, lacking.bytes);
  }
}

Space::Shortage Space::shortage(const Demand& demand) {
  using enum Shortage::Of;
  const uint64_t bytes = demand.bytes + demand.sparse_bytes;
  const uint64_t used = usage_.user_bytes[demand.user];
  if (const auto limit = limit_of(limits_, demand.user); limit && used + bytes > *limit) {
    return {used + bytes - *limit, user, used, *limit};
  }
  if (const auto limit = limits_.total_bytes; limit && usage_.total_bytes + bytes > *limit) {
    return {usage_.total_bytes + bytes - *limit, store, usage_.total_bytes, *limit};
  }
  measure_disk();
  return {excess(usage_.reserve_bytes + demand.bytes, usage_.free_bytes), disk, usage_.free_bytes,
          usage_.reserve_bytes};
}

void Space::refuse(const Demand& demand, const Shortage& shortage) {
  ++counters_.space_refusals;
  const std::string used = size_text(shortage.used);
  const std::string limit = size_text(shortage.limit);
  std::string reason =
      fmt::format("the disk has {} free, and {} is kept in reserve; delete a dataset, or free some space", used, limit);
  if (shortage.of == Shortage::Of::user) {
    reason = fmt::format("user {} has {} of a quota of {}; delete a dataset, or ask an admin for more",
                         quote(shown_user(demand.user)), used, limit);
  } else if (shortage.of == Shortage::Of::store) {
    reason = fmt::format("the store has {} of its limit of {}; delete a dataset, or raise the limit", used, limit);
  }
  const auto leaving = registry_.leaving();
  if (std::ranges::any_of(leaving, [&](const auto& version) { return user_holding(*version) == demand.user; })) {
    reason += "; what has been deleted or replaced counts until its readers close it";
  }
  fail(Code::resource_exhausted, "there is no room for {} more: {}", size_text(demand.bytes + demand.sparse_bytes),
       reason);
}

/// Copies that have been replaced but are still open, and then the least recently used first.
Space::Candidates Space::candidates_for(uid_t user, const Shortage& shortage) const {
  const auto helps = [&](const Version& version) {
    return shortage.of != Shortage::Of::user || user_holding(version) == user;
  };
  std::multimap<Version::Time, std::shared_ptr<Version>> by_time;
  for (const auto& version : registry_.leaving()) {
    if (helps(*version) && version->manifest()->has_copy()) by_time.emplace(Version::Time::min(), version);
  }
  for (const auto& version : registry_.all()) {
    if (helps(*version) && is_evictable(*version->manifest())) by_time.emplace(version->last_active(), version);
  }
  Candidates candidates;
  for (const auto& [time, version] : by_time) candidates.push_back(version);
  return candidates;
}

/// Returns whether anything went.
bool Space::evict_first_of(const Candidates& candidates, uint64_t bytes) {
  return std::ranges::any_of(candidates, [&](const auto& version) { return evict(version, bytes) > 0; });
}

uint64_t Space::evict(const std::shared_ptr<Version>& version, uint64_t bytes) try {
  const uint64_t freed = evict_(version, bytes);
  counters_.evictions += freed > 0 ? 1 : 0;
  counters_.evicted_bytes += freed;
  return freed;
} catch (const Error& error) {
  spdlog::warn("cannot evict {}: {}", quote(version->manifest()->name()), error.what());
  return 0;
}

void Space::tidy() {
  // If a writer is evicting, the commits that follow this must not wait for it.
  const std::unique_lock evicting(evicting_, std::try_to_lock);
  if (!evicting) return;
  const SpaceLimits allowed = limits();
  for (const auto& version : registry_.all()) {
    if (!is_evictable(*version->manifest())) continue;
    const Version::Time last = version->last_active();
    const auto idle_seconds = (Version::Time::clock::now() - last) / std::chrono::seconds(1);
    if (allowed.cache_idle && idle_seconds >= allowed.cache_idle->count()) evict(version, UINT64_MAX);
  }

  std::unique_lock lock(mutex_);
  measure_disk();
  const bool has_limit = allowed.total_bytes || allowed.user_bytes || !allowed.users.empty();
  if (!has_limit && usage_.free_bytes >= usage_.reserve_bytes) return;
  // This also finds what no charge foresaw, such as manifests and tables of contents.
  count();
  for (const auto& [user, bytes] : std::map(usage_.user_bytes)) {
    for (Shortage lacking; (lacking = shortage({user})).bytes > 0; count()) {
      lock.unlock();
      const bool evicted = evict_first_of(candidates_for(user, lacking), lacking.bytes);
      lock.lock();
      if (!evicted) break;
    }
  }
}

}  // namespace tensorstash::daemon
