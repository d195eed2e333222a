#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <string>

#include "daemon/requests/services.h"
#include "daemon/server/listener.h"
#include "daemon/store/folder_lock.h"

namespace tensorstash::daemon {

class Certificates;

struct ServerOptions {
  /// For the service manager.
  std::string status;
  /// Stop after this long with no client and no lease on a deleted version.
  std::optional<std::chrono::seconds> idle_exit;
  /// Runs at each SIGHUP, on a thread of its own, and must not throw. Returns what to add to the status.
  std::function<std::string()> reload;
  /// Where to serve HTTP, if anywhere, and more host names that requests there may use.
  Listener* http = nullptr;
  std::vector<std::string> http_names;
};

/// Keeps SIGHUP waiting until `serve` is ready for it. Call it before any thread starts.
void hold_reloads();

/// Serves until SIGTERM, SIGINT or the idle time. Returns once all that was received is durable.
void serve(const Services& services, Certificates& certificates, const FolderLock& lock, std::list<Listener>& listeners,
           const ServerOptions& options);

}  // namespace tensorstash::daemon
