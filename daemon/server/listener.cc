#include "daemon/server/listener.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "codec/fail.h"

namespace tensorstash::daemon {
namespace {

void remove_if_stale(const std::filesystem::path& path, const SocketAddress& address) {
  if (!std::filesystem::is_socket(path)) return;
  const Fd probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::connect(probe.get(), address.get(), address.size) != 0 && errno == ECONNREFUSED) ::unlink(path.c_str());
}

}  // namespace

Listener::Listener(const Address& address) : local_(std::move(address.resolve_anywhere().front())), tls_(address.tls) {
  const std::string action = "listen on " + quote(address.text());
  if (family() == AF_UNIX) {
    file_ = address.socket_path();
    remove_if_stale(file_, local_);
  }
  socket_ = Fd(::socket(family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!socket_ || ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket_.get(), local_.get(), local_.size) != 0) {
    fail_errno(action);
  }
  // Anyone who can reach it may connect, and gets only what is theirs. A folder's own socket stays private.
  if (address.kind == Address::Kind::unix_socket && ::chmod(file_.c_str(), 0666) != 0) fail_errno(action);
  if (::listen(socket_.get(), SOMAXCONN) != 0) fail_errno(action);
  owns_file_ = family() == AF_UNIX;
}

Listener::Listener(Fd inherited) : socket_(std::move(inherited)) {
  local_.size = sizeof local_.storage;
  if (::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&local_.storage), &local_.size) != 0) {
    fail_errno("use a socket that systemd passed");
  }
  tls_ = family() != AF_UNIX;
  if (family() == AF_UNIX) file_ = reinterpret_cast<const sockaddr_un&>(local_.storage).sun_path;
}

Listener::~Listener() {
  if (owns_file_) ::unlink(file_.c_str());
}

bool Listener::listens_at(const Address& address) const {
  if (address.kind != Address::Kind::tcp) {
    // By the socket's identity, since a path may lead through links.
    struct stat mine {};
    struct stat other {};
    return ::stat(file_.c_str(), &mine) == 0 && ::stat(address.socket_path().c_str(), &other) == 0 &&
           mine.st_dev == other.st_dev && mine.st_ino == other.st_ino;
  }
  if (family() == AF_UNIX || tls_ != address.tls) return false;
  const Address own = local_.named();
  const Address other = address.resolve_anywhere().front().named();
  return own.port == other.port && (own.host == other.host || own.host == "::");
}

std::list<Listener> open_listeners(const Settings& settings, std::vector<Fd> inherited) {
  std::list<Listener> listeners;
  for (Fd& socket : inherited) listeners.emplace_back(std::move(socket));
  std::vector<Address> addresses = settings.listen;
  // Last, so that it is open to all if it has been asked for as such.
  addresses.push_back({.kind = Address::Kind::folder, .path = settings.data});
  for (const Address& address : addresses) {
    if (std::ranges::none_of(listeners, [&](const Listener& listener) { return listener.listens_at(address); })) {
      listeners.emplace_back(address);
    }
  }
  return listeners;
}

}  // namespace tensorstash::daemon
