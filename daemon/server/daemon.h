#pragma once

#include <chrono>
#include <optional>

#include "daemon/config/settings.h"

namespace tensorstash::daemon {

struct DaemonOptions {
  SettingOptions settings;
  /// Stop after this long with no client and no lease on a deleted version.
  std::optional<std::chrono::seconds> idle_exit;
  /// Go to the background once ready.
  bool detach = false;
};

/// Throws what a start would throw for these settings, and changes nothing.
void check_settings(const SettingOptions& options);

/// Serves until SIGTERM, SIGINT or the idle time. Returns once all that was received is durable.
void run_daemon(const DaemonOptions& options);

}  // namespace tensorstash::daemon
