#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "codec/frame.h"
#include "codec/protocol.pb.h"
#include "system/address.h"
#include "system/tls.h"

namespace tensorstash {

/// The daemon was not there, or went away. Unlike other errors, it is worth another try.
struct Disconnected : Error {
  enum class When : uint8_t {
    connecting,
    /// The daemon has not acted on the last request, and never will.
    before_request,
    unknown,
  };

  explicit Disconnected(const std::string& message, When when = When::unknown)
      : Error(Code::unavailable, message), when(when) {}

  When when;
};

/// How to reach one daemon.
struct Endpoint {
  Address address;
  std::string token;
  /// For TLS: a file of the certificates to trust, or empty for the system's.
  std::string ca;
  /// Whose datasets names mean, if not the caller's.
  std::string owner;
  /// For a folder: what to start when nobody serves it, and with which remote.
  std::string daemon_program;
  std::string remote;
};

/// A blocking socket to the daemon, for one thread at a time. Every wait can be interrupted.
/// A forked child closes its copy, so that a connection ends with the process that made it.
class Connection {
 public:
  /// Connects and says hello. Over TLS, the token goes only to a daemon whose certificate has been verified.
  explicit Connection(const Endpoint& endpoint);

  /// Whether the daemon has sent something, or hung up.
  bool has_input() const;
  /// Whether the last exchange ran to its end, be it an error, so that another can follow.
  bool is_between_exchanges() const { return !in_exchange_; }
  /// Makes a wait that runs past `time` throw Disconnected.
  void set_deadline(std::chrono::steady_clock::time_point time) { deadline_ = time; }
  /// For any wait on the daemon: throws if the deadline has passed or the program asks to stop.
  void check_patience() const;

  void send(std::span<const Bytes> pieces);
  void send(const wire::Request& request);
  FrameHeader receive_header();
  void receive(MutableBytes out);
  /// Throws the error that the reply holds, if any. `descriptor` gets the one that came with the reply.
  wire::Reply receive_reply(FrameHeader header, Fd* descriptor = nullptr);

  wire::Reply call(const wire::Request& request, Fd* descriptor = nullptr);
  /// Is told how far a request that waits for the remote has come.
  std::function<void(const wire::Reply::Moved&)> on_moved;

 private:
  class Socket {
   public:
    explicit Socket(int family);
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket();
    int get() const { return fd_; }

   private:
    int fd_ = -1;
    uint64_t process_;
  };

  void connect(const Address& address);
  /// Returns 0, or why it could not.
  int try_to_connect(const SocketAddress& address);
  void shake_hands(const Endpoint& endpoint, const TlsContext& context);
  void send_as_is(std::span<const Bytes> pieces);
  void receive_over_tls(MutableBytes out);
  void wait_for_input() const;
  /// Called when a system call returned early: throws unless it is worth calling again.
  void pause(bool failed, Disconnected::When when) const;

  const std::string address_;
  std::optional<Socket> socket_;
  std::optional<TlsStream> tls_;
  Buffer encrypted_;
  Fd passed_;
  bool descriptor_dropped_ = false;
  bool in_exchange_ = false;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
};

}  // namespace tensorstash
