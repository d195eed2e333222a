#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "system/fd.h"

/// The service manager's protocol. Without a service manager, all of it does nothing.
namespace tensorstash::daemon::systemd {

/// The sockets of socket activation. Throws BadSettings for one that is not a listening stream socket.
std::vector<Fd> take_sockets();
/// For a daemon that some other service has started, whose state is not this daemon's to report.
void disown();

/// `status` is one line for `systemctl status`.
void notify_ready(const std::string& status);
void notify_reloading();
void notify_stopping();

/// How long the manager waits for `notify_alive`, if it does.
std::optional<std::chrono::microseconds> watchdog_time();
void notify_alive();

}  // namespace tensorstash::daemon::systemd
