#include "daemon/server/listener.h"

#include <sys/stat.h>
#include <unistd.h>

#include "codec/fail.h"

namespace tensorstash::daemon {
namespace {

void remove_if_stale(const std::filesystem::path& path, const SocketAddress& address) {
  if (!std::filesystem::is_socket(path)) return;
  const Fd probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::connect(probe.get(), address.get(), address.size) != 0 && errno == ECONNREFUSED) ::unlink(path.c_str());
}

}  // namespace

Listener::Listener(Address address) : address_(std::move(address)) {
  const std::string action = "listen on " + quote(address_.text());
  const std::vector<SocketAddress> resolved = address_.resolve();
  const SocketAddress& local = resolved.front();
  family_ = local.family();
  if (family_ == AF_UNIX) remove_if_stale(address_.socket_path(), local);
  socket_ = Fd(::socket(family_, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!socket_ || ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket_.get(), local.get(), local.size) != 0 || ::listen(socket_.get(), SOMAXCONN) != 0) {
    fail_errno(action);
  }
  // Anyone who can reach it may connect, and gets only what is theirs. A folder's own socket stays private.
  if (address_.kind == Address::Kind::unix_socket && ::chmod(address_.path.c_str(), 0666) != 0) fail_errno(action);
}

Listener::~Listener() {
  if (family_ == AF_UNIX) ::unlink(address_.socket_path().c_str());
}

}  // namespace tensorstash::daemon
