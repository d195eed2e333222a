#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <string>

#include "daemon/requests/services.h"
#include "daemon/server/listener.h"
#include "daemon/store/folder_lock.h"

namespace tensorstash::daemon {

struct ServerOptions {
  Path folder;
  /// Stop after this long with no client and no lease on a deleted version.
  std::optional<std::chrono::seconds> idle_exit;
};

/// Serves until SIGTERM, SIGINT or the idle time. Returns once all that was received is durable.
void serve(const Services& services, const FolderLock& lock, std::list<Listener>& listeners,
           const ServerOptions& options);

}  // namespace tensorstash::daemon
