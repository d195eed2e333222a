#pragma once

#include <utility>  // Boost 1.81's awaitable.hpp needs it.

#include <atomic>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <chrono>

#include "codec/frame.h"
#include "daemon/server/requests.h"

namespace tensorstash::daemon {

namespace asio = boost::asio;
using Socket = asio::generic::stream_protocol::socket;
template <typename T = void>
using Task = asio::awaitable<T>;

/// Frames over a connected socket. A broken connection throws boost::system::system_error.
/// Use it on the socket's strand, except where noted.
class FrameSocket {
 public:
  explicit FrameSocket(Socket socket);

  auto executor() { return socket_.get_executor(); }
  const Peer& peer() const { return peer_; }

  /// Throws an Error for a header that is malformed or claims more than `most`.
  Task<FrameHeader> read_header(size_t most);
  Task<> read_payload(FrameHeader header, Buffer& out);
  /// Sends whole frames, and passes `descriptor` with them if it is open.
  Task<> write(Bytes frames, Fd descriptor = {});
  /// Ignores all input until the peer hangs up, so that a last reply reaches a peer who is still sending.
  Task<> discard_input();

  // From any thread:

  /// Makes every read and write fail from now on.
  void shut_down() const;
  bool peer_has_hung_up() const;
  /// The bytes of a frame that is half read or half written and has not moved since `since`.
  size_t bytes_stalled(std::chrono::steady_clock::time_point since) const;

 private:
  void hold(size_t bytes);

  Socket socket_;
  const int handle_;
  Peer peer_;
  std::atomic<size_t> held_bytes_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> moved_{};
};

}  // namespace tensorstash::daemon
