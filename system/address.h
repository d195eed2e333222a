#pragma once

#include <sys/socket.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "system/fd.h"

namespace tensorstash {

/// Every daemon listens on this socket in its data folder.
constexpr const char* folder_socket_name = "socket";
/// A daemon that is its own certificate authority keeps that in this file of its data folder.
constexpr const char* authority_file_name = "authority.pem";
/// Every data folder has this folder in it.
constexpr const char* versions_folder_name = "versions";
inline bool holds_store(const std::filesystem::path& folder) {
  std::error_code unreadable;
  return std::filesystem::is_directory(folder / versions_folder_name, unreadable);
}
/// The status with which tensorstashd exits when another on this host has the folder.
constexpr int folder_busy_status = 75;

/// How long an idle TCP connection outlives a peer whose host has gone silent.
constexpr int dead_peer_seconds = 60;
/// Sets the options that both ends of a connection want.
void tune_socket(int socket, int family);

bool is_ip_address(const std::string& text);
/// Whether a certificate can name it. It may start with "*.".
bool is_host_name(std::string_view text);

struct Address;

/// What `bind` and `connect` take.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;
  /// A Unix socket's path stops at 108 bytes, so a longer one goes through this descriptor of its folder.
  Fd folder;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  bool is_loopback() const;
  /// For TCP: its port, and its host as a number.
  Address named() const;
};

/// Where a daemon is.
struct Address {
  enum class Kind : uint8_t { unix_socket, tcp, folder };

  Kind kind = Kind::unix_socket;
  /// Absolute.
  std::filesystem::path path;
  std::string host;
  uint16_t port = 0;
  /// For TCP.
  bool tls = false;

  /// Takes "unix:PATH", "tls://HOST:PORT", "tcp://HOST:PORT" or "folder:PATH". Throws InvalidArgument.
  static Address parse(std::string_view text);
  static std::optional<Address> parse_host_and_port(std::string_view text);
  std::string text() const;
  std::filesystem::path socket_path() const { return kind == Kind::folder ? path / folder_socket_name : path; }
  /// Throws PermissionDenied for plain TCP beyond this host, where the token and the data would travel in the clear.
  std::vector<SocketAddress> resolve() const;
  std::vector<SocketAddress> resolve_anywhere() const;
};

}  // namespace tensorstash
