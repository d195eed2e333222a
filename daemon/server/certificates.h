#pragma once

#include <ctime>
#include <mutex>
#include <set>

#include "daemon/config/settings.h"
#include "daemon/store/disk.h"
#include "system/tls.h"

namespace tensorstash::daemon {

class Authority;

/// Loads the certificate and the key that `settings` name, if they do. Throws BadSettings.
TlsContext load_certificate(const TlsSettings& settings);

/// What the daemon shows to TLS clients: the admin's certificate, or else one from its own authority. Thread-safe.
class Certificates {
 public:
  /// Unless the daemon `listens` with TLS, nothing is made until `to_trust` is called.
  Certificates(Disk& disk, Path folder, bool listens);
  ~Certificates();

  /// At the start and at each reload. If it throws, nothing has changed.
  void apply(const TlsSettings& settings);
  /// For a connection that came in at `local_address`. The daemon's own certificate is issued again if it is getting
  /// old, or if the host has gained that address since. Never waits for the disk or the network.
  TlsContext context_for(const std::string& local_address);
  /// What clients are to trust, as PEM.
  std::string to_trust();

 private:
  const Authority& authority();
  void issue(std::set<std::string> names);

  Disk& disk_;
  const Path folder_;
  const bool listens_;

  std::mutex authority_mutex_;
  std::unique_ptr<Authority> authority_;

  std::mutex mutex_;
  TlsContext context_;
  bool is_own_ = true;
  std::set<std::string> names_;
  size_t gained_addresses_ = 0;
  std::time_t issued_ = 0;
};

}  // namespace tensorstash::daemon
