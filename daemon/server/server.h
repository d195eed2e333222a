#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <string>

#include "daemon/server/listener.h"
#include "daemon/store/folder_lock.h"

namespace tensorstash::daemon {

class Store;

struct ServerOptions {
  Path folder;
  std::string token;
  /// Stop after this long with no client and no lease on a deleted version.
  std::optional<std::chrono::seconds> idle_exit;
};

/// Serves until SIGTERM, SIGINT or the idle time. Returns once all that was received is durable.
void serve(Store& store, const FolderLock& lock, std::list<Listener>& listeners, const ServerOptions& options);

}  // namespace tensorstash::daemon
