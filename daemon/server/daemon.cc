#include "daemon/server/daemon.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>

#include "codec/limits.h"
#include "daemon/remote/remotes.h"
#include "daemon/server/certificates.h"
#include "daemon/server/log.h"
#include "daemon/server/server.h"
#include "daemon/server/systemd.h"

namespace tensorstash::daemon {
namespace {

/// What a reload can change.
void apply(const Settings& settings, Store& store, Certificates& certificates) {
  // First, since it alone can fail.
  certificates.apply(settings.tls);
  set_verbose(settings.verbose);
  store.space().set_limits(settings.space);
}

/// Returns what an admin should be told, if anything.
std::string reload(const SettingOptions& options, const Settings& running, Store& store, Certificates& certificates) {
  std::string note;
  try {
    const Settings wanted = load_settings(options);
    apply(wanted, store, certificates);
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

void check_settings(const SettingOptions& options) { load_certificate(load_settings(options).tls); }

void run_daemon(const DaemonOptions& options) {
  hold_reloads();
  // Or OpenSSL would free its state at exit, just as the pools' last threads hand theirs back.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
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
  std::list<Listener> listeners = open_listeners(settings, std::move(inherited));
  Certificates certificates(disk, settings.data, std::ranges::any_of(listeners, &Listener::is_tls));
  apply(settings, store, certificates);
  std::optional<Listener> http;
  if (settings.http) http.emplace(*settings.http);
  if (options.detach) {
    if (::daemon(0, 0) != 0) fail_errno("detach");
    log_to_folder(settings.data);
  }

  spdlog::info("tensorstashd {} is serving {}", TENSORSTASH_VERSION, quote(settings.data.native()));
  Remotes remotes(disk, store, settings.data, settings.remote);
  Monitor monitor(store, settings.data, settings.remote);
  const Services services{store, tokens, monitor, remotes, [&] { return certificates.to_trust(); }};
  ServerOptions server{.status = "Serving " + quote(settings.data.native()), .idle_exit = options.idle_exit};
  server.reload = [&] { return reload(options.settings, settings, store, certificates); };
  if (http && settings.http) {
    server.http = &*http;
    server.http_names = settings.tls.names;
    server.http_names.push_back(settings.http->host);
  }
  serve(services, certificates, lock, listeners, server);
  spdlog::info("stopped");
}

}  // namespace tensorstash::daemon
