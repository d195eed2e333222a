#pragma once

#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// The shared copy of datasets, in a bucket or a folder.
class Remote {
 public:
  /// Starts threads, so make it after any fork. Throws InvalidArgument for a URL that `check_url` refuses.
  Remote(Disk& disk, Store& store, const Path& folder, const std::string& url);
  static void check_url(const std::string& url);
};

}  // namespace tensorstash::daemon
