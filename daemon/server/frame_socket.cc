#include "daemon/server/frame_socket.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "codec/fail.h"
#include "codec/limits.h"
#include "daemon/server/certificates.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t tls_hello_bytes_max = 16 * limits::KiB;
constexpr std::chrono::seconds silence_max{1};
constexpr std::chrono::seconds transfer_time_max{10};

ssize_t send_with_descriptor(int socket, Bytes bytes, int descriptor) {
  iovec data{const_cast<uint8_t*>(bytes.data()), bytes.size()};
  alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  store(descriptor, CMSG_DATA(rights));
  return ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::vector<gid_t> groups_of_peer(int socket) {
  std::vector<gid_t> groups;
  socklen_t size = 0;
  while (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) {
    if (errno != ERANGE) fail_errno("identify a client's groups");
    groups.resize(size / sizeof(gid_t));
  }
  return groups;
}

SocketAddress address_from(int (*find)(int, sockaddr*, socklen_t*), int socket) {
  SocketAddress address;
  address.size = sizeof address.storage;
  if (find(socket, reinterpret_cast<sockaddr*>(&address.storage), &address.size) != 0) {
    throw boost::system::system_error(errno, boost::system::system_category());
  }
  return address;
}

[[noreturn]] void fail_connection(const char* reason) {
  throw boost::system::system_error(EPROTO, boost::system::system_category(), reason);
}

/// For encrypting on a worker.
Buffer& scratch() {
  thread_local Buffer buffer;
  return buffer;
}

}  // namespace

FrameSocket::FrameSocket(Socket socket, bool tls) : socket_(std::move(socket)), handle_(socket_.native_handle()) {
  const SocketAddress remote = address_from(::getpeername, handle_);
  tune_socket(handle_, remote.family());
  if (remote.family() == AF_UNIX) {
    ucred credentials{};
    socklen_t size = sizeof credentials;
    if (::getsockopt(handle_, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) fail_errno("identify a client");
    peer_ = {credentials.uid, groups_of_peer(handle_), credentials.pid};
    peer_.groups.push_back(credentials.gid);
    source_ = std::to_string(credentials.uid);
    return;
  }
  // Keep-alive does not probe a peer who has yet to acknowledge a reply.
  const int milliseconds = 1000 * dead_peer_seconds;
  ::setsockopt(handle_, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
  Address address = remote.named();
  address.tls = tls;
  peer_.address = address.text();
  source_ = address.host;
  if (address.host.find(':') != std::string::npos) {
    source_ = text_of({reinterpret_cast<const sockaddr_in6&>(remote.storage).sin6_addr.s6_addr, 8});
  }
}

Task<> FrameSocket::read_tls_opening() {
  // A record's type, version and length, then a message's type and length.
  co_await read_until(9, opening_);
  const uint8_t* bytes = opening_.data();
  if (load<FrameHeader>(bytes).type == FrameType::control) {
    fail(Code::invalid_argument, "this port takes TLS; write its address with tls://");
  }
  // OpenSSL would set aside as much as the message claims.
  const size_t record_bytes = size_t{bytes[3]} << 8 | bytes[4];
  const size_t message_bytes = size_t{bytes[6]} << 16 | size_t{bytes[7]} << 8 | bytes[8];
  if (record_bytes < 4 || message_bytes > tls_hello_bytes_max) fail_connection("not a TLS hello of a usual size");
}

bool FrameSocket::shake_hands(Certificates& certificates) try {
  if (!tls_) {
    tls_.emplace(certificates.context_for(address_from(::getsockname, handle_).named().host), handle_,
                 opening_.bytes());
  }
  const bool done = tls_->shake_hands(unsent_);
  send_unsent();
  return done;
} catch (const std::exception& error) {
  spdlog::debug("no TLS with {}: {}", peer_.address, error.what());
  send_unsent();
  fail_connection(error.what());
}

Task<> FrameSocket::continue_handshake(bool done) {
  co_await write({});
  if (!done) co_await socket_.async_wait(Socket::wait_read, asio::use_awaitable);
}

Task<size_t> FrameSocket::read_some(MutableBytes out) {
  if (!tls_) co_return co_await socket_.async_read_some(asio::buffer(out.data(), out.size()), asio::use_awaitable);
  while (true) {
    try {
      if (const size_t got = tls_->read(out); got > 0) co_return got;
    } catch (const TlsFailure& failure) {
      fail_connection(failure.what());
    }
    co_await socket_.async_wait(Socket::wait_read, asio::use_awaitable);
  }
}

Task<FrameHeader> FrameSocket::read_header(size_t most) {
  std::array<uint8_t, sizeof(FrameHeader)> bytes{};
  for (size_t done = 0; done < bytes.size();) done += co_await read_some(std::span(bytes).subspan(done));
  // A read over TLS that finds input gives no other connection a turn.
  if (tls_) co_await asio::post(executor(), asio::use_awaitable);
  const auto header = load<FrameHeader>(bytes.data());
  header.check(most);
  co_return header;
}

Task<> FrameSocket::read_until(size_t size, Buffer& out) {
  const Clock::time_point began = Clock::now();
  size_t done = out.size();
  // Pages cost memory only once bytes have come to fill them.
  out.resize(size);
  while (done < size) {
    expect(POLLIN, began);
    done += co_await read_some(MutableBytes(out.data() + done, size - done));
  }
  due_ = Clock::time_point::max();
}

Task<> FrameSocket::write(Bytes frames, Fd descriptor) {
  if (!tls_) co_return co_await write_sealed(frames, std::move(descriptor));
  Buffer sealed = std::move(unsent_);
  try {
    tls_->encrypt(frames, sealed);
  } catch (const TlsFailure& failure) {
    fail_connection(failure.what());
  }
  co_await write_sealed(sealed.bytes());
}

void FrameSocket::seal(Buffer& frames) try {
  if (!tls_) return;
  const Buffer earlier = std::move(unsent_);
  Buffer& sealed = scratch();
  sealed.clear();
  sealed.put(earlier.bytes());
  tls_->encrypt(frames.bytes(), sealed);
  std::swap(frames, sealed);
} catch (const TlsFailure& failure) {
  fail_connection(failure.what());
}

Task<> FrameSocket::write_sealed(Bytes frames, Fd descriptor) {
  const Clock::time_point began = Clock::now();
  while (!frames.empty()) {
    expect(POLLOUT, began);
    size_t sent = 0;
    if (!descriptor) {
      sent = co_await socket_.async_write_some(asio::buffer(frames.data(), frames.size()), asio::use_awaitable);
    } else if (const ssize_t result = send_with_descriptor(handle_, frames, descriptor.get()); result >= 0) {
      sent = static_cast<size_t>(result);
      descriptor = Fd();
    } else if (errno == EAGAIN) {
      co_await socket_.async_wait(Socket::wait_write, asio::use_awaitable);
    } else {
      throw boost::system::system_error(errno, boost::system::system_category());
    }
    frames = frames.subspan(sent);
  }
  due_ = Clock::time_point::max();
}

Task<> FrameSocket::discard_input() {
  ::shutdown(handle_, SHUT_WR);
  std::array<uint8_t, 4096> ignored{};
  while (true) co_await socket_.async_read_some(asio::buffer(ignored), asio::use_awaitable);
}

size_t FrameSocket::write_some(std::span<const Bytes> pieces) try {
  if (!tls_) return send_now(pieces);
  if (!send_unsent()) return 0;
  return tls_->encrypt_in_batches(pieces, scratch(), [&](Bytes batch) {
    unsent_.put(batch.subspan(send_now(std::array{batch})));
    return unsent_.empty();
  });
} catch (const std::exception&) {
  // Some of it may have gone, so nothing can follow.
  shut_down();
  return 0;
}

bool FrameSocket::send_unsent() {
  if (unsent_.empty()) return true;
  const Buffer waiting = std::move(unsent_);
  unsent_.put(waiting.bytes().subspan(send_now(std::array{waiting.bytes()})));
  return unsent_.empty();
}

size_t FrameSocket::send_now(std::span<const Bytes> pieces) const {
  std::vector<iovec> gathered;
  for (const Bytes piece : pieces) gathered.push_back({const_cast<uint8_t*>(piece.data()), piece.size()});
  const msghdr message{.msg_iov = gathered.data(), .msg_iovlen = gathered.size()};
  return static_cast<size_t>(std::max<ssize_t>(::sendmsg(handle_, &message, MSG_NOSIGNAL | MSG_DONTWAIT), 0));
}

void FrameSocket::cancel() { socket_.cancel(); }

void FrameSocket::shut_down() const { ::shutdown(handle_, SHUT_RDWR); }

bool FrameSocket::peer_has_hung_up() const {
  pollfd watched{handle_, POLLRDHUP, 0};
  return ::poll(&watched, 1, 0) > 0;
}

bool FrameSocket::is_stalled() const {
  // A socket that is ready is waiting for a busy daemon, which is no fault of the peer's.
  pollfd watched{handle_, expected_event_, 0};
  return due_.load() < Clock::now() && ::poll(&watched, 1, 0) == 0;
}

void FrameSocket::expect(int16_t event, Clock::time_point began) {
  expected_event_ = event;
  due_ = std::min(Clock::now() + silence_max, began + transfer_time_max);
}

}  // namespace tensorstash::daemon
