#include "system/address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <memory>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

bool consume(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

SocketAddress resolve_unix(const std::filesystem::path& path) {
  SocketAddress address;
  auto& named = reinterpret_cast<sockaddr_un&>(address.storage);
  std::string text = path;
  if (text.size() >= sizeof named.sun_path) {
    address.folder = Fd::open(path.parent_path(), O_PATH | O_DIRECTORY);
    text = fmt::format("/proc/self/fd/{}/{}", address.folder.get(), path.filename().native());
  }
  if (text.size() >= sizeof named.sun_path) fail_errno("use the socket " + quote(path.native()), ENAMETOOLONG);
  named.sun_family = AF_UNIX;
  text.copy(named.sun_path, text.size());
  address.size = sizeof named;
  return address;
}

}  // namespace

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET) return ntohl(reinterpret_cast<const sockaddr_in&>(storage).sin_addr.s_addr) >> 24 == 127;
  const in6_addr& address = reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr;
  return family() == AF_INET6 &&
         (IN6_IS_ADDR_LOOPBACK(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == 127));
}

Address SocketAddress::named() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view number = host.data();
  // An IPv4 client of an IPv6 socket.
  if (number.find('.') != std::string_view::npos) consume(number, "::ffff:");
  Address address{.kind = Address::Kind::tcp, .host = std::string(number)};
  std::from_chars(port.data(), port.data() + port.size(), address.port);
  return address;
}

void tune_socket(int socket, int family) {
  const auto set = [&](int level, int name, int value) { ::setsockopt(socket, level, name, &value, sizeof value); };
  // Room for a whole frame, so that neither side sleeps in the middle of one. TCP finds its own size.
  if (family == AF_UNIX) return set(SOL_SOCKET, SO_SNDBUF, limits::MiB);
  constexpr int probes = 3;
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, dead_peer_seconds / 2);
  set(IPPROTO_TCP, TCP_KEEPINTVL, dead_peer_seconds / 2 / probes);
  set(IPPROTO_TCP, TCP_KEEPCNT, probes);
}

bool is_ip_address(const std::string& text) {
  in6_addr bytes{};
  return is_printable(text) &&
         (::inet_pton(AF_INET, text.c_str(), &bytes) == 1 || ::inet_pton(AF_INET6, text.c_str(), &bytes) == 1);
}

bool is_host_name(std::string_view text) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  consume(text, "*.");
  return !text.empty() && text.size() <= 253 && text.find_first_not_of(letters) == std::string_view::npos &&
         !text.starts_with('.') && !text.ends_with('.') && text.find("..") == std::string_view::npos;
}

std::optional<Address> Address::parse_host_and_port(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || !is_printable(text)) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Address address{.kind = Kind::tcp, .host = std::string(host)};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, address.port);
  const bool is_host = !host.empty() && host.find_first_of("/ ") == std::string_view::npos;
  return is_host && error == std::errc() && stop == end ? std::optional(address) : std::nullopt;
}

Address Address::parse(std::string_view text) {
  std::string_view rest = text;
  if (const bool tls = consume(rest, "tls://"); tls || consume(rest, "tcp://")) {
    if (rest.ends_with('/')) rest.remove_suffix(1);
    if (std::optional<Address> address = parse_host_and_port(rest)) {
      address->tls = tls;
      return *address;
    }
  } else if (const bool folder = consume(rest, "folder:"); folder || consume(rest, "unix:")) {
    if (!rest.empty() && rest.find('\0') == std::string_view::npos) {
      return {.kind = folder ? Kind::folder : Kind::unix_socket, .path = std::filesystem::absolute(rest)};
    }
  }
  fail(Code::invalid_argument, "{} is not an address: write unix:PATH, tls://HOST:PORT, tcp://HOST:PORT or folder:PATH",
       quote(text));
}

std::string Address::text() const {
  if (kind != Kind::tcp) return (kind == Kind::folder ? "folder:" : "unix:") + path.native();
  return fmt::format("{}://{}:{}", tls ? "tls" : "tcp", host.find(':') == std::string::npos ? host : '[' + host + ']',
                     port);
}

std::vector<SocketAddress> Address::resolve() const {
  std::vector<SocketAddress> addresses = resolve_anywhere();
  if (kind == Kind::tcp && !tls && !std::ranges::all_of(addresses, &SocketAddress::is_loopback)) {
    fail(Code::permission_denied, "{} is not a loopback address, and tcp:// is not encrypted; use tls://", quote(host));
  }
  return addresses;
}

std::vector<SocketAddress> Address::resolve_anywhere() const {
  std::vector<SocketAddress> addresses;
  if (kind != Kind::tcp) {
    addresses.push_back(resolve_unix(socket_path()));
    return addresses;
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first); error != 0) {
    fail(Code::unavailable, "cannot find the host {}: {}", quote(host), ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    address.size = found->ai_addrlen;
  }
  return addresses;
}

}  // namespace tensorstash
