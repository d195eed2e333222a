#pragma once

#include <utility>  // Boost 1.81's awaitable.hpp needs it.

#include <atomic>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <chrono>
#include <optional>

#include "codec/frame.h"
#include "daemon/access/peer.h"
#include "system/fd.h"
#include "system/tls.h"

namespace tensorstash::daemon {

namespace asio = boost::asio;
using Socket = asio::generic::stream_protocol::socket;
template <typename T = void>
using Task = asio::awaitable<T>;

class Certificates;

/// Frames over a connected socket. A broken connection throws boost::system::system_error.
/// Use it on the socket's strand, except where noted.
class FrameSocket {
 public:
  /// With `tls`, call `read_tls_opening` first.
  FrameSocket(Socket socket, bool tls);

  auto executor() { return socket_.get_executor(); }
  int handle() const { return handle_; }
  const Peer& peer() const { return peer_; }
  /// The peer's user, host or IPv6 network: what it cannot easily have many of.
  const std::string& source() const { return source_; }

  /// Reads the first bytes of a handshake. Throws an Error, to be sent in the clear, for a client with no TLS.
  Task<> read_tls_opening();
  /// Sends what `shake_hands` could not, and unless that is `done` waits for the peer's answer.
  Task<> continue_handshake(bool done);

  /// Throws an Error for a header that is malformed or claims more than `most`.
  Task<FrameHeader> read_header(size_t most);
  /// Appends to `out` until it holds `size` bytes.
  Task<> read_until(size_t size, Buffer& out);
  /// Sends whole frames, and passes `descriptor` with them if it is open.
  Task<> write(Bytes frames, Fd descriptor = {});
  /// Sends what `seal` has made.
  Task<> write_sealed(Bytes frames, Fd descriptor = {});
  /// Ignores all input until the peer hangs up, so that a last reply reaches a peer who is still sending.
  Task<> discard_input();
  /// Makes a read that is waiting throw.
  void cancel();

  // From any thread:

  // These three need the socket to themselves, and keep the cost of TLS off the event loop.

  /// Takes the handshake as far as the input allows, and returns whether it is done.
  bool shake_hands(Certificates& certificates);
  /// Takes about what the socket has room for, and returns how many bytes that was: 0 on any failure. Over TLS, the
  /// end of that may go out only with the next write.
  size_t write_some(std::span<const Bytes> pieces);
  /// Turns frames into what `write_sealed` must send next, even if there are none.
  void seal(Buffer& frames);

  /// Makes every read and write fail from now on.
  void shut_down() const;
  bool peer_has_hung_up() const;
  /// Whether the peer has stopped in the middle of a frame, or takes far too long over one.
  bool is_stalled() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// Gives at least a byte.
  Task<size_t> read_some(MutableBytes out);
  size_t send_now(std::span<const Bytes> pieces) const;
  /// Returns whether all of it has gone.
  bool send_unsent();
  /// Notes that a transfer which started at `began` now waits for the poll `event`.
  void expect(int16_t event, Clock::time_point began);

  Socket socket_;
  const int handle_;
  Peer peer_;
  std::string source_;
  std::optional<TlsStream> tls_;
  /// Read before `tls_` was made.
  Buffer opening_;
  /// Encrypted bytes that the socket had no room for.
  Buffer unsent_;
  std::atomic<int16_t> expected_event_ = 0;
  std::atomic<Clock::time_point> due_ = Clock::time_point::max();
};

}  // namespace tensorstash::daemon
