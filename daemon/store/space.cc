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

}  // namespace

Space::Space(Registry& registry, Counters& counters, Path folder, Evictor evict)
    : registry_(registry), counters_(counters), folder_(std::move(folder)), evict_(std::move(evict)) {}

void Space::set_limits(SpaceLimits limits) {
  const std::lock_guard lock(mutex_);
  limits_ = std::move(limits);
  limits_changed_ = true;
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

void Space::count() {
  usage_.total_bytes = 0;
  usage_.user_bytes.clear();
  std::unordered_set<uint64_t> counted;
  for (const auto& version : registry_.on_disk()) {
    const auto manifest = version->manifest();
    uint64_t bytes = version->occupied_bytes();
    for (int i = 0; !manifest->has_copy() && i < manifest->segments_size(); ++i) {
      const Manifest::Segment& segment = manifest->segments(i);
      if (!counted.insert(segment.id()).second) bytes = excess(bytes, segment.size());
    }
    usage_.total_bytes += bytes;
    usage_.user_bytes[user_holding(*version)] += bytes;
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
  const std::lock_guard lock(mutex_);
  const uint64_t spare = make_room(user_holding(version), bytes, 0);
  version.occupy(bytes);
  return spare;
}

void Space::charge_new(Owner owner, uint64_t bytes, uint64_t sparse_bytes) {
  const std::lock_guard lock(mutex_);
  make_room(user_of(owner), bytes, sparse_bytes);
}

uint64_t Space::make_room(uid_t user, uint64_t bytes, uint64_t sparse_bytes) {
  if (shortage(user, bytes, sparse_bytes).bytes > 0) {
    registry_.sweep();
    for (count(); true; count()) {
      const Shortage lacking = shortage(user, bytes, sparse_bytes);
      if (lacking.bytes == 0) break;
      if (evict_for(user, lacking)) continue;
      ++counters_.space_refusals;
      fail(Code::resource_exhausted, "there is no room for {} more: {}", size_text(bytes + sparse_bytes),
           lacking.reason);
    }
  }
  usage_.total_bytes += bytes + sparse_bytes;
  usage_.user_bytes[user] += bytes + sparse_bytes;
  return excess(usage_.free_bytes, usage_.reserve_bytes + bytes);
}

Space::Shortage Space::shortage(uid_t user, uint64_t bytes, uint64_t sparse_bytes) {
  const uint64_t used = usage_.user_bytes[user];
  if (const auto limit = limit_of(limits_, user); limit && used + bytes + sparse_bytes > *limit) {
    return {used + bytes + sparse_bytes - *limit, true,
            fmt::format("user {} has {} of a quota of {}; delete a dataset, or ask an admin for more",
                        quote(name_of_user(user)), size_text(used), size_text(*limit))};
  }
  if (const auto limit = limits_.total_bytes; limit && usage_.total_bytes + bytes + sparse_bytes > *limit) {
    return {usage_.total_bytes + bytes + sparse_bytes - *limit, false,
            fmt::format("the store has {} of its limit of {}; delete a dataset, or raise the limit",
                        size_text(usage_.total_bytes), size_text(*limit))};
  }
  measure_disk();
  const uint64_t lacking = excess(usage_.reserve_bytes + bytes, usage_.free_bytes);
  if (lacking == 0) return {};
  return {lacking, false,
          fmt::format("the disk has {} free, and {} is kept in reserve; delete a dataset, or free some space",
                      size_text(usage_.free_bytes), size_text(usage_.reserve_bytes))};
}

/// Returns whether anything went.
bool Space::evict_for(uid_t user, const Shortage& shortage) {
  std::vector<std::pair<Version::Time, std::shared_ptr<Version>>> candidates;
  for (const auto& version : registry_.all()) {
    if (!is_evictable(*version->manifest()) || (shortage.of_user && user_holding(*version) != user)) continue;
    candidates.emplace_back(version->last_active(), version);
  }
  std::ranges::sort(candidates);
  return std::ranges::any_of(candidates, [&](const auto& oldest) { return evict(oldest.second, shortage.bytes) > 0; });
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
  const std::lock_guard lock(mutex_);
  for (const auto& version : registry_.all()) {
    if (!is_evictable(*version->manifest())) continue;
    const auto idle = Version::Time::clock::now() - version->last_active();
    if (limits_.cache_idle && idle / std::chrono::seconds(1) >= limits_.cache_idle->count()) evict(version, UINT64_MAX);
  }
  measure_disk();
  if (!std::exchange(limits_changed_, false) && usage_.free_bytes >= usage_.reserve_bytes) return;
  count();
  for (const auto& [user, bytes] : std::map(usage_.user_bytes)) {
    for (Shortage lacking; (lacking = shortage(user, 0, 0)).bytes > 0 && evict_for(user, lacking);) count();
  }
}

}  // namespace tensorstash::daemon
