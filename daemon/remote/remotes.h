#pragma once

#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// The buckets and folders that the daemon shares datasets through.
class Remotes {
 public:
  /// `url` is the daemon's own remote, or empty. Make it after any fork, and destroy it before the store.
  Remotes(Disk& disk, Store& store, const Path& folder, const std::string& url);
  /// Throws InvalidArgument.
  static void check_url(const std::string& url);
};

}  // namespace tensorstash::daemon
