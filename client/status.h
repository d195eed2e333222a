#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tensorstash {

class Channel;

/// Sizes and counters are of the whole store.
struct DaemonStatus {
  struct User {
    std::string name;
    uint64_t disk_bytes = 0;
    std::optional<uint64_t> limit_bytes;
  };
  /// The connections of one user from one process on the daemon's host, or from one other host.
  struct Client {
    std::string user;
    /// Over TCP it is 0, and `host` is set.
    uint32_t pid = 0;
    std::string host;
    uint64_t connections = 0;
    /// Of the oldest connection.
    uint64_t seconds = 0;
    /// Datasets' names.
    std::vector<std::string> writing;
  };

  std::string version;
  uint32_t pid = 0;
  std::string data_folder;
  /// Empty if there is none.
  std::string remote;
  uint64_t uptime_seconds = 0;
  uint64_t connections = 0;
  /// How many names the caller can list.
  uint64_t datasets = 0;
  uint64_t disk_bytes = 0;
  uint64_t free_bytes = 0;
  /// Folders of versions whose manifests are both unreadable. They are left untouched.
  std::vector<std::string> unreadable;
  /// The part of `disk_bytes` that is caches and read-through copies.
  uint64_t evictable_bytes = 0;
  std::optional<uint64_t> limit_bytes;
  /// How much of the disk the daemon leaves free.
  uint64_t reserve_bytes = 0;
  /// The versions' raw size, and the size of their files, whether those are here or in the remote.
  uint64_t raw_bytes = 0;
  uint64_t stored_bytes = 0;
  /// By name, since the daemon started. docs/monitoring.md lists them.
  std::vector<std::pair<std::string, uint64_t>> counters;
  /// Raw bytes a second in each of the last steps, oldest first.
  uint32_t step_seconds = 0;
  std::vector<uint64_t> read_rates;
  std::vector<uint64_t> write_rates;
  /// An admin gets all of these, and anyone else only their own.
  std::vector<User> users;
  std::vector<Client> clients;

  /// 0 if the daemon has no such counter.
  uint64_t counter(std::string_view name) const;
  /// The share of the elements asked of caches that were there, if any were asked.
  std::optional<double> hit_rate() const;
};

DaemonStatus status_of(Channel& channel);

}  // namespace tensorstash
