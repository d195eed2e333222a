#pragma once

#include <utility>  // Boost 1.81's awaitable.hpp needs it.

#include <atomic>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <chrono>

#include "codec/frame.h"
#include "daemon/access/peer.h"
#include "system/fd.h"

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
  /// Appends to `out` until it holds `size` bytes.
  Task<> read_until(size_t size, Buffer& out);
  /// Sends whole frames, and passes `descriptor` with them if it is open.
  Task<> write(Bytes frames, Fd descriptor = {});
  /// Ignores all input until the peer hangs up, so that a last reply reaches a peer who is still sending.
  Task<> discard_input();
  /// Makes a read that is waiting throw.
  void cancel();

  // From any thread:

  /// Sends what the socket takes at once, and returns how many bytes that was: 0 on any failure.
  /// No other write may be under way.
  size_t write_some(std::span<const Bytes> pieces) const;
  /// Makes every read and write fail from now on.
  void shut_down() const;
  bool peer_has_hung_up() const;
  /// Whether the peer has stopped in the middle of a frame, or takes far too long over one.
  bool is_stalled() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// Notes that a transfer which started at `began` now waits for the poll `event`.
  void expect(int16_t event, Clock::time_point began);

  Socket socket_;
  const int handle_;
  Peer peer_;
  std::atomic<int16_t> expected_event_ = 0;
  std::atomic<Clock::time_point> due_ = Clock::time_point::max();
};

}  // namespace tensorstash::daemon
