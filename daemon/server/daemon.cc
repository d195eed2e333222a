#include "daemon/server/daemon.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "codec/fail.h"
#include "codec/limits.h"
#include "daemon/remote/remotes.h"
#include "daemon/server/log.h"
#include "daemon/server/server.h"
#include "daemon/server/systemd.h"

namespace tensorstash::daemon {
namespace {

/// What a reload can change.
void apply(const Settings& settings, Store& store) {
  set_verbose(settings.verbose);
  store.space().set_limits(settings.space);
}

/// Returns what an admin should be told, if anything.
std::string reload(const SettingOptions& options, const Settings& running, Store& store) {
  std::string note;
  try {
    const Settings wanted = load_settings(options);
    apply(wanted, store);
    spdlog::info("reloaded the settings");
    for (const std::string& key : changes_for_restart(running, wanted)) {
      note += (note.empty() ? "a restart is needed for the change to " : ", ") + quote(key);
    }
    if (!note.empty()) spdlog::warn("{}", note);
  } catch (const std::exception& error) {
    note = fmt::format("the reload failed, so the old settings stay: {}", error.what());
    spdlog::error("{}", note);
  }
  return note;
}

}  // namespace

void check_settings(const SettingOptions& options) { load_settings(options); }

void run_daemon(const DaemonOptions& options) {
  hold_reloads();
  if (options.detach) systemd::disown();
  std::vector<Fd> inherited = systemd::take_sockets();
  const Settings settings = load_settings(options.settings);
  set_verbose(settings.verbose);
  // Fixed, so that frame buffers go back to the system after a burst of clients.
  ::mallopt(M_MMAP_THRESHOLD, 512 * limits::KiB);
  ::mallopt(M_TRIM_THRESHOLD, 4 * limits::MiB);

  Disk disk;
  const FolderLock lock(disk, settings.data);
  Store store(disk, settings.data);
  Tokens tokens(disk, settings.data);
  apply(settings, store);
  std::list<Listener> listeners = open_listeners(settings, std::move(inherited));
  if (options.detach) {
    if (::daemon(0, 0) != 0) fail_errno("detach");
    log_to_folder(settings.data);
  }

  spdlog::info("tensorstashd {} is serving {}", TENSORSTASH_VERSION, quote(settings.data.native()));
  Remotes remotes(disk, store, settings.data, settings.remote);
  Monitor monitor(store, settings.data, settings.remote);
  const auto certificate = []() -> std::string { fail(Code::not_found, "this daemon has no certificate"); };
  serve({store, tokens, monitor, remotes, certificate}, lock, listeners,
        {.status = "Serving " + quote(settings.data.native()), .idle_exit = options.idle_exit, .reload = [&] {
           return reload(options.settings, settings, store);
         }});
  spdlog::info("stopped");
}

}  // namespace tensorstash::daemon
