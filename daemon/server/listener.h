#pragma once

#include <list>

#include "daemon/config/settings.h"

namespace tensorstash::daemon {

/// A listening socket. The file of a Unix socket that it made goes away with it.
class Listener {
 public:
  /// Replaces a Unix socket that a dead daemon left behind, but nothing else.
  explicit Listener(const Address& address);
  /// Takes one that the service manager holds too. If that is TCP, it is served with TLS.
  explicit Listener(Fd inherited);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int family() const { return local_.family(); }
  bool is_tls() const { return tls_; }
  bool listens_at(const Address& address) const;
  /// Hands the socket over.
  Fd take_socket() { return std::move(socket_); }

 private:
  Fd socket_;
  SocketAddress local_;
  bool tls_ = false;
  std::filesystem::path file_;
  bool owns_file_ = false;
};

/// The inherited sockets, and those of the settings and the data folder that are not among them.
std::list<Listener> open_listeners(const Settings& settings, std::vector<Fd> inherited);

}  // namespace tensorstash::daemon
