#include "daemon/server/systemd.h"

#include <fmt/core.h>
#include <systemd/sd-daemon.h>

#include <cstdlib>

#include "daemon/config/settings.h"

namespace tensorstash::daemon::systemd {
namespace {

void notify(const std::string& state) { ::sd_notify(0, state.c_str()); }

}  // namespace

std::vector<Fd> take_sockets() {
  const int count = ::sd_listen_fds(1);
  if (count < 0) fail_errno("take the sockets that systemd passed", -count);
  std::vector<Fd> sockets;
  for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; ++fd) {
    if (::sd_is_socket_unix(fd, SOCK_STREAM, 1, nullptr, 0) <= 0 &&
        ::sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, 1, 0) <= 0) {
      throw BadSettings("systemd passed something other than a listening socket; use ListenStream= and Accept=no");
    }
    sockets.emplace_back(fd);
  }
  return sockets;
}

void disown() { ::unsetenv("NOTIFY_SOCKET"); }  // NOLINT(concurrency-mt-unsafe)

void notify_ready(const std::string& status) { notify("READY=1\nSTATUS=" + status); }

void notify_reloading() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now / std::chrono::microseconds(1)));
}

void notify_stopping() { notify("STOPPING=1\nSTATUS=Making what has been received durable"); }

std::optional<std::chrono::microseconds> watchdog_time() {
  uint64_t time = 0;
  if (::sd_watchdog_enabled(0, &time) <= 0) return std::nullopt;
  return std::chrono::microseconds(time);
}

void notify_alive() { notify("WATCHDOG=1"); }

}  // namespace tensorstash::daemon::systemd
