#include "daemon/server/frame_socket.h"

#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <boost/asio/read.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "system/address.h"

namespace tensorstash::daemon {
namespace {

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

}  // namespace

FrameSocket::FrameSocket(Socket socket) : socket_(std::move(socket)), handle_(socket_.native_handle()) {
  if (socket_.local_endpoint().protocol().family() == AF_UNIX) {
    ucred credentials{};
    socklen_t size = sizeof credentials;
    if (::getsockopt(handle_, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) fail_errno("identify a client");
    peer_ = {credentials.uid, groups_of_peer(handle_), credentials.pid};
    peer_.groups.push_back(credentials.gid);
    socket_.set_option(asio::socket_base::send_buffer_size(send_buffer_bytes));
  } else {
    const int on = 1;
    ::setsockopt(handle_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
}

Task<FrameHeader> FrameSocket::read_header(size_t most) {
  FrameHeader header;
  co_await asio::async_read(socket_, asio::buffer(&header, sizeof header), asio::use_awaitable);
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
    done += co_await socket_.async_read_some(asio::buffer(out.data() + done, size - done), asio::use_awaitable);
  }
  due_ = Clock::time_point::max();
}

Task<> FrameSocket::write(Bytes frames, Fd descriptor) {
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

size_t FrameSocket::write_some(std::span<const Bytes> pieces) const {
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
