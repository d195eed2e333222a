#include <map>

#include "codec/fail.h"
#include "daemon/monitor/overview.h"

namespace tensorstash::daemon {
namespace {

/// Each label's value is a series of its own for Prometheus to keep.
constexpr size_t datasets_max = 500;

std::string label(std::string_view name, std::string_view value) {
  // With no control character left, the format's escapes are those of `quote`.
  return fmt::format("{}={}", name, quote(legible(value)));
}

class Exposition {
 public:
  /// By labels.
  using Samples = std::map<std::string, uint64_t>;

  void add(std::string_view name, std::string_view type, std::string_view help, const Samples& samples) {
    if (samples.empty()) return;
    text += fmt::format("# HELP tensorstash_{0} {1}\n# TYPE tensorstash_{0} {2}\n", name, help, type);
    for (const auto& [labels, value] : samples) {
      text += fmt::format("tensorstash_{}{} {}\n", name, labels.empty() ? "" : '{' + labels + '}', value);
    }
  }
  void gauges(std::string_view name, std::string_view help, const Samples& samples) {
    add(name, "gauge", help, samples);
  }
  void gauge(std::string_view name, std::string_view help, uint64_t value) { gauges(name, help, {{"", value}}); }

  std::string text;
};

void add_users(const wire::Status& status, Exposition& out) {
  Exposition::Samples used;
  Exposition::Samples limits;
  for (const wire::Status::User& user : status.users()) {
    used[label("user", user.name())] = user.disk_bytes();
    if (user.has_limit_bytes()) limits[label("user", user.name())] = user.limit_bytes();
  }
  out.gauges("user_disk_bytes", "What the token's user takes of the disk.", used);
  out.gauges("user_limit_bytes", "The quota of the token's user.", limits);
}

/// Versions that have the same labels are added up.
void add_datasets(const std::vector<Overview::Dataset>& datasets, Exposition& out) {
  Exposition::Samples raw;
  Exposition::Samples stored;
  Exposition::Samples on_disk;
  for (const Overview::Dataset& dataset : datasets) {
    const std::string labels = fmt::format("{},{}{}", label("dataset", dataset.name), label("kind", dataset.kind),
                                           dataset.owner.empty() ? "" : ',' + label("owner", dataset.owner));
    if (raw.size() == datasets_max && !raw.contains(labels)) continue;
    raw[labels] += dataset.raw_bytes;
    stored[labels] += dataset.stored_bytes;
    on_disk[labels] += dataset.disk_bytes;
  }
  out.gauges("dataset_raw_bytes", "A dataset's size before compression.", raw);
  out.gauges("dataset_stored_bytes", "The size of a dataset's files, here or in the remote.", stored);
  out.gauges("dataset_disk_bytes", "What a dataset takes of the disk.", on_disk);
}

}  // namespace

std::string metrics_for(const Overview& overview) {
  const wire::Status& status = overview.status;
  Exposition out;
  out.gauges("build_info", "The daemon's version.", {{label("version", status.version()), 1}});
  out.gauge("uptime_seconds", "How long the daemon has run.", status.uptime_seconds());
  out.gauge("connections", "Clients' open connections.", status.connections());
  out.gauge("disk_bytes", "What the store takes of the disk.", status.disk_bytes());
  out.gauge("evictable_bytes", "What caches and read-through copies take of the disk.", status.evictable_bytes());
  if (status.has_limit_bytes()) out.gauge("limit_bytes", "The most that the store may take.", status.limit_bytes());
  out.gauge("free_bytes", "What is free on the disk.", status.free_bytes());
  out.gauge("reserve_bytes", "How much of the disk the daemon leaves free.", status.reserve_bytes());
  out.gauge("raw_bytes", "The size of all datasets before compression.", status.raw_bytes());
  out.gauge("stored_bytes", "The size of all datasets' files, here or in the remote.", status.stored_bytes());
  out.gauge("unreadable_versions", "Versions whose manifests are damaged.", status.unreadable().size());
  out.gauge("users_near_quota", "Users who keep more than 90% of their quota.", overview.users_near_quota);
  for (const auto& [name, meaning, value] : overview.counters) {
    out.add(fmt::format("{}_total", name), "counter", meaning, {{"", value}});
  }
  add_users(status, out);
  add_datasets(overview.datasets, out);
  return std::move(out.text);
}

}  // namespace tensorstash::daemon
