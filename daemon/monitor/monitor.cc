#include "daemon/monitor/monitor.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "daemon/monitor/client_list.h"
#include "daemon/monitor/overview.h"
#include "daemon/monitor/throughput.h"

namespace tensorstash::daemon {
namespace {

/// No process reads this many bytes or elements between two reports.
constexpr uint64_t reported_max = uint64_t{1} << 46;

uint64_t evictable_bytes(const Version& version) {
  return is_evictable(*version.manifest()) ? version.occupied_bytes() : 0;
}

uint64_t count_users_near_quota(Store& store) {
  std::map<uid_t, uint64_t> kept = store.space().usage().user_bytes;
  for (const auto& version : store.registry().all()) {
    uint64_t& bytes = kept[user_of(owner_of(*version->manifest()))];
    bytes -= std::min(bytes, evictable_bytes(*version));
  }
  const SpaceLimits limits = store.space().limits();
  return static_cast<uint64_t>(std::ranges::count_if(kept, [&](const auto& user) {
    const std::optional<uint64_t> limit = Space::limit_of(limits, user.first);
    return limit && user.second > *limit - *limit / 10;
  }));
}

}  // namespace

struct Monitor::State {
  std::vector<Overview::Counter> counters(const Counters& store) const {
    return {
        {"read_elements", "Elements that readers have reported reading.", read_elements},
        {"read_bytes", "Raw bytes that readers have reported reading.", read_bytes},
        {"written_bytes", "Raw bytes that were written.", store.written_raw_bytes},
        {"written_stored_bytes", "What was written, after compression.", store.written_stored_bytes},
        {"cache_hits", "Elements that were read from caches.", cache_hits},
        {"cache_misses", "Elements that a cache lacked, and so were computed.", store.cache_misses},
        {"evictions", "Times that a cache or a read-through copy had to make room.", store.evictions},
        {"evicted_bytes", "What evictions freed.", store.evicted_bytes},
        {"space_refusals", "Writes that were refused for want of room.", store.space_refusals},
        {"write_failures", "Writes that failed on the disk.", store.write_failures},
        {"access_refusals", "Requests that were refused for want of permission.", store.access_refusals},
        {"remote_sent_bytes", "What was sent to the remote.", store.remote_sent_bytes},
        {"remote_received_bytes", "What was fetched from the remote.", store.remote_received_bytes},
        {"remote_failures", "Operations on the remote that failed.", store.remote_failures},
    };
  }

  ClientList clients;
  Throughput throughput;
  Counters::Counter read_elements = 0;
  Counters::Counter read_bytes = 0;
  Counters::Counter cache_hits = 0;
};

Monitor::Monitor(Store& store, Path folder, std::string remote)
    : store_(store), folder_(std::move(folder)), remote_(std::move(remote)), state_(std::make_unique<State>()) {}

Monitor::~Monitor() = default;

std::unique_ptr<Monitor::Client> Monitor::join(const Caller& caller, const Peer& peer) {
  return state_->clients.join(caller, peer);
}

void Monitor::report(const Caller& caller, const wire::Report& report) {
  if (caller.is_revoked()) return;
  for (const wire::Report::Reads& reads : report.reads()) {
    if (std::max(reads.elements(), reads.raw_bytes()) > reported_max) continue;
    for (const auto& version : store_.registry().with_id(reads.version())) {
      const auto manifest = version->manifest();
      if (caller.access_to(*manifest) == Access::none) continue;
      state_->read_elements += reads.elements();
      state_->read_bytes += reads.raw_bytes();
      if (!manifest->cache_key().empty()) state_->cache_hits += reads.elements();
      break;
    }
  }
}

void Monitor::tick() { state_->throughput.sample(state_->read_bytes, counters().written_raw_bytes); }

wire::Status Monitor::status(const Caller& caller) {
  wire::Status out;
  out.set_version(TENSORSTASH_VERSION);
  out.set_pid(static_cast<uint32_t>(::getpid()));
  // Paths may hold a user's name.
  if (!is_visitor(caller)) {
    out.set_data_folder(folder_);
    out.set_remote(remote_);
  }
  out.set_uptime_seconds(
      static_cast<uint64_t>((std::chrono::steady_clock::now() - started_) / std::chrono::seconds(1)));
  std::set<Name> names;
  for (const auto& version : store_.list(caller)) names.insert(name_of(*version->manifest()));
  out.set_datasets(names.size());
  for (const std::string& folder : store_.registry().unreadable()) out.add_unreadable(folder);
  for (const Overview::Counter& counter : state_->counters(counters())) {
    wire::Status::Counter& sent = *out.add_counters();
    sent.set_name(std::string(counter.name));
    sent.set_value(counter.value);
  }
  add_space(caller, out);
  state_->throughput.describe(out);
  state_->clients.describe(caller, out);
  return out;
}

void Monitor::add_space(const Caller& caller, wire::Status& out) {
  Space::Usage usage = store_.space().usage();
  const SpaceLimits limits = store_.space().limits();
  out.set_disk_bytes(usage.total_bytes);
  out.set_free_bytes(usage.free_bytes);
  out.set_reserve_bytes(usage.reserve_bytes);
  if (limits.total_bytes) out.set_limit_bytes(*limits.total_bytes);
  for (const auto& version : store_.registry().all()) {
    out.set_raw_bytes(out.raw_bytes() + version->manifest()->raw_bytes());
    out.set_stored_bytes(out.stored_bytes() + version->disk_bytes());
    out.set_evictable_bytes(std::min(out.evictable_bytes() + evictable_bytes(*version), usage.total_bytes));
  }
  usage.user_bytes.try_emplace(user_of(caller.user));
  for (const auto& [user, bytes] : usage.user_bytes) {
    if (!may_know_of(caller, user)) continue;
    wire::Status::User& shown = *out.add_users();
    shown.set_name(state_->clients.user_name(user));
    shown.set_disk_bytes(bytes);
    if (const auto limit = Space::limit_of(limits, user)) shown.set_limit_bytes(*limit);
  }
}

Overview Monitor::overview(const Caller& caller) {
  Overview out{status(caller), state_->counters(counters())};
  if (!is_visitor(caller)) out.viewer = state_->clients.user_name(user_of(caller.user));
  out.users_near_quota = count_users_near_quota(store_);
  for (const auto& version : store_.list(caller)) {
    const auto manifest = version->manifest();
    const char* const kind = manifest->cache_key().empty() ? "kept" : "cache";
    out.datasets.push_back({.name = manifest->name(),
                            .owner = out.viewer ? state_->clients.user_name(user_of(owner_of(*manifest))) : "",
                            .kind = manifest->has_copy() ? "read-through" : kind,
                            .sealed = manifest->sealed(),
                            .length = manifest->length(),
                            .raw_bytes = manifest->raw_bytes(),
                            .stored_bytes = version->disk_bytes(),
                            .disk_bytes = version->occupied_bytes()});
  }
  std::ranges::stable_sort(out.datasets, std::greater(), &Overview::Dataset::disk_bytes);
  return out;
}

}  // namespace tensorstash::daemon
