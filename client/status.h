#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensorstash {

class Channel;

struct DaemonStatus {
  std::string version;
  uint32_t pid = 0;
  std::string data_folder;
  /// Empty if there is none.
  std::string remote;
  uint64_t uptime_seconds = 0;
  uint64_t connections = 0;
  uint64_t datasets = 0;
  uint64_t disk_bytes = 0;
  uint64_t free_bytes = 0;
  /// Folders of versions whose manifests are both unreadable. They are left untouched.
  std::vector<std::string> unreadable;
};

DaemonStatus status_of(Channel& channel);

}  // namespace tensorstash
