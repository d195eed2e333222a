#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace tensorstash::daemon {

/// What is at the other end of a connection.
struct Peer {
  /// Known on a Unix socket, and unset over TCP.
  std::optional<uid_t> user;
  std::vector<gid_t> groups;
  pid_t process = 0;
  /// Over TCP: "tcp://HOST:PORT" or "tls://HOST:PORT".
  std::string address;
};

}  // namespace tensorstash::daemon
