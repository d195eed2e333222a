#pragma once

#include <sys/socket.h>

#include <filesystem>
#include <string>
#include <vector>

#include "system/fd.h"

namespace tensorstash {

/// Every daemon listens on this socket in its data folder.
constexpr const char* folder_socket_name = "socket";
/// Every data folder has this folder in it.
constexpr const char* versions_folder_name = "versions";
inline bool holds_store(const std::filesystem::path& folder) {
  std::error_code unreadable;
  return std::filesystem::is_directory(folder / versions_folder_name, unreadable);
}
/// The status with which tensorstashd exits when another on this host has the folder.
constexpr int folder_busy_status = 75;

/// What `bind` and `connect` take.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;
  /// A Unix socket's path stops at 108 bytes, so a longer one goes through this descriptor of its folder.
  Fd folder;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  bool is_loopback() const;
};

/// Where a daemon is.
struct Address {
  enum class Kind : uint8_t { unix_socket, tcp, folder };

  Kind kind = Kind::unix_socket;
  /// Absolute.
  std::filesystem::path path;
  std::string host;
  uint16_t port = 0;

  /// Takes "unix:PATH", "tcp://HOST:PORT" or "folder:PATH". Throws InvalidArgument.
  static Address parse(std::string_view text);
  std::string text() const;
  std::filesystem::path socket_path() const { return kind == Kind::folder ? path / folder_socket_name : path; }
  /// Throws PermissionDenied for TCP beyond this host, where the token and the data would travel in the clear.
  std::vector<SocketAddress> resolve() const;
};

}  // namespace tensorstash
