#include "system/address.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <charconv>
#include <cstring>
#include <memory>

#include "codec/fail.h"

namespace tensorstash {
namespace {

bool consume(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

bool parse_host_and_port(std::string_view text, Address& address) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return false;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  address.host = host;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, address.port);
  return !host.empty() && error == std::errc() && stop == end;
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
  return family() == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr);
}

Address Address::parse(std::string_view text) {
  Address address;
  std::string_view rest = text;
  const bool has_no_nul = text.find('\0') == std::string_view::npos;
  if (consume(rest, "tcp://")) {
    address.kind = Kind::tcp;
    if (has_no_nul && parse_host_and_port(rest, address)) return address;
  } else if (consume(rest, "tls://")) {
    fail(Code::unimplemented, "this release has no TLS, so it cannot use {}", quote(text));
  } else if (const bool folder = consume(rest, "folder:"); folder || consume(rest, "unix:")) {
    address.kind = folder ? Kind::folder : Kind::unix_socket;
    if (has_no_nul && !rest.empty()) {
      address.path = std::filesystem::absolute(rest);
      return address;
    }
  }
  fail(Code::invalid_argument, "{} is not an address: write unix:PATH, tcp://HOST:PORT or folder:PATH", quote(text));
}

std::string Address::text() const {
  if (kind != Kind::tcp) return (kind == Kind::folder ? "folder:" : "unix:") + path.native();
  return host.find(':') == std::string::npos ? fmt::format("tcp://{}:{}", host, port)
                                             : fmt::format("tcp://[{}]:{}", host, port);
}

std::vector<SocketAddress> Address::resolve() const {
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
    if (!address.is_loopback()) {
      fail(Code::permission_denied, "{} is not a loopback address, and TCP is not encrypted; use 127.0.0.1",
           quote(host));
    }
  }
  return addresses;
}

}  // namespace tensorstash
