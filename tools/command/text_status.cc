#include "tools/command/text_status.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "codec/size_text.h"
#include "tools/command/report.h"
#include "tools/command/terminal.h"

namespace tensorstash::command {
namespace {

constexpr size_t datasets_shown_max = 10;

std::string shown_duration(uint64_t seconds) {
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::string shown_use(uint64_t bytes, std::optional<uint64_t> limit) {
  return size_text(bytes) + (limit ? " of " + size_text(*limit) : "");
}

/// Over the last step, and over all of them.
std::string shown_throughput(std::span<const uint64_t> rates, uint32_t step_seconds, uint64_t total_bytes) {
  if (rates.empty()) return fmt::format("{} in all", size_text(total_bytes));
  const uint64_t mean = std::accumulate(rates.begin(), rates.end(), uint64_t{0}) / rates.size();
  return fmt::format("{}/s now, {}/s over the last {}, {} in all", size_text(rates.back()), size_text(mean),
                     shown_duration(rates.size() * step_seconds), size_text(total_bytes));
}

std::string shown_hits(const DaemonStatus& status) {
  const std::optional<double> rate = status.hit_rate();
  if (!rate) return "-";
  return fmt::format("{:.1f}% ({} read, {} computed)", 100 * *rate, status.counter("cache_hits"),
                     status.counter("cache_misses"));
}

void print_summary(const std::string& address, const DaemonStatus& status) {
  const auto bytes = [&](std::string_view counter) { return size_text(status.counter(counter)); };
  Table table = {
      {"address", shown(address)},
      {"version", shown(status.version)},
      {"pid", std::to_string(status.pid)},
      {"uptime", shown_duration(status.uptime_seconds)},
      {"connections", std::to_string(status.connections)},
      {"folder", shown(status.data_folder)},
      {"datasets", std::to_string(status.datasets)},
      {"on disk", shown_use(status.disk_bytes, status.limit_bytes)},
      {"evictable", size_text(status.evictable_bytes)},
      {"free", fmt::format("{}, with a reserve of {}", size_text(status.free_bytes), size_text(status.reserve_bytes))},
      {"ratio", shown_ratio(status.raw_bytes, status.stored_bytes)},
      {"read", shown_throughput(status.read_rates, status.step_seconds, status.counter("read_bytes"))},
      {"written", shown_throughput(status.write_rates, status.step_seconds, status.counter("written_bytes"))},
      {"cache hits", shown_hits(status)},
      {"evicted", fmt::format("{} in {}", bytes("evicted_bytes"), counted(status.counter("evictions"), "eviction"))},
      {"refused",
       fmt::format("{} for space, {} for access", status.counter("space_refusals"), status.counter("access_refusals"))},
      {"failed writes", std::to_string(status.counter("write_failures"))},
  };
  if (!status.remote.empty()) {
    table.push_back(
        {"remote", fmt::format("{} ({} sent, {} received, {})", shown(status.remote), bytes("remote_sent_bytes"),
                               bytes("remote_received_bytes"), counted(status.counter("remote_failures"), "failure"))});
  }
  print_table(table, "<<");
}

/// Prints nothing for a table that has only its heading.
void print_section(const Table& table, std::string_view alignment) {
  if (table.size() < 2) return;
  fmt::print("\n");
  print_table(table, alignment);
}

void print_clients(const std::vector<DaemonStatus::Client>& clients) {
  Table table = {{"CLIENT", "USER", "CONNECTIONS", "FOR", "WRITING"}};
  for (const DaemonStatus::Client& client : clients) {
    std::vector<std::string> names(client.writing.size());
    std::ranges::transform(client.writing, names.begin(), shown);
    table.push_back({client.host.empty() ? fmt::format("pid {}", client.pid) : shown(client.host), shown(client.user),
                     std::to_string(client.connections), shown_duration(client.seconds),
                     names.empty() ? "-" : fmt::format("{}", fmt::join(names, ", "))});
  }
  print_section(table, "<<>><");
}

void print_largest(std::vector<DatasetInfo> datasets) {
  std::ranges::stable_sort(datasets, std::greater(), &DatasetInfo::local_bytes);
  Table table = {{"DATASET", "OWNER", "KIND", "ON DISK", "RATIO"}};
  for (const DatasetInfo& dataset : std::span(datasets).first(std::min(datasets.size(), datasets_shown_max))) {
    table.push_back({shown(dataset.name), shown(dataset.owner), std::string(kind_of(dataset)),
                     size_text(dataset.local_bytes), shown_ratio(dataset.raw_bytes, dataset.disk_bytes)});
  }
  print_section(table, "<<<>>");
  if (datasets.size() > datasets_shown_max) fmt::print("(ls shows {} more)\n", datasets.size() - datasets_shown_max);
}

}  // namespace

void print_status(const std::string& address, const DaemonStatus& status, const std::vector<DatasetInfo>& datasets) {
  print_summary(address, status);
  Table users = {{"USER", "ON DISK"}};
  for (const auto& user : status.users)
    users.push_back({shown(user.name), shown_use(user.disk_bytes, user.limit_bytes)});
  print_section(users, "<<");
  print_clients(status.clients);
  print_largest(datasets);
}

}  // namespace tensorstash::command
