#pragma once

#include "system/address.h"

namespace tensorstash::daemon {

/// A listening socket. A Unix socket's file goes away with it.
class Listener {
 public:
  /// Replaces a Unix socket that a dead daemon left behind, but nothing else.
  explicit Listener(Address address);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int family() const { return family_; }
  /// Hands the socket over.
  Fd take_socket() { return std::move(socket_); }

 private:
  Address address_;
  int family_ = 0;
  Fd socket_;
};

}  // namespace tensorstash::daemon
