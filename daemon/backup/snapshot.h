#pragma once

#include <set>
#include <vector>

#include "daemon/store/manifest_file.h"

namespace tensorstash::daemon {

/// A version of a store that another process may be changing. Its files stay until it is released.
struct HeldVersion {
  /// Reaches its folder, whatever that is called by now.
  Path path() const { return "/proc/self/fd/" + std::to_string(folder.get()); }
  void release() {
    folder = Fd();
    lease = Fd();
  }

  std::string folder_name;
  Fd folder;
  Fd lease;
  Manifest manifest;
};

struct Snapshot {
  /// For each kept name, its sealed version and then its filling one.
  std::vector<HeldVersion> versions;
  /// Folders whose manifests are both damaged.
  std::set<std::string> unreadable;
};

/// The names of the folders that are part of the store.
std::vector<std::string> listed_versions(const Path& versions_folder);

/// Has all that was durable when it was called, or what has replaced that.
Snapshot take_snapshot(const Path& versions_folder);

}  // namespace tensorstash::daemon
