#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "codec/bytes.h"

struct ssl_ctx_st;
struct ssl_st;
struct bio_st;

namespace tensorstash {

/// What one side's connections share. It is set up for TLS 1.3 and nothing older.
using TlsContext = std::shared_ptr<ssl_ctx_st>;

/// For a daemon, which has yet to add its certificate.
TlsContext make_server_context();
/// For a client that trusts the certificates in the file `ca`, or if that is empty the system's.
/// Throws InvalidArgument.
TlsContext client_context(const std::string& ca);

/// Takes this thread's errors from OpenSSL, and gives the words for their cause.
std::string take_tls_error();

/// Ends a TlsStream.
struct TlsFailure : std::runtime_error {
  enum class Cause : uint8_t { hung_up, not_tls, untrusted, wrong_name, out_of_date, other };

  TlsFailure(Cause cause, const std::string& message) : std::runtime_error(message), cause(cause) {}

  Cause cause;
};

/// One connection's TLS. It reads from the socket, and leaves what is to be sent in a buffer, so it never waits and
/// never raises SIGPIPE. For one thread at a time. A fork waits for calls that are under way.
class TlsStream {
 public:
  /// A client's, which accepts only a certificate for `host`.
  TlsStream(const TlsContext& context, int socket, const std::string& host);
  /// A server's, which has read `received` already.
  TlsStream(const TlsContext& context, int socket, Bytes received);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  /// Returns whether the handshake is done. If not, call it again when the socket has input. Send `out` in any case.
  bool shake_hands(Buffer& out);
  /// Returns how many bytes it gave: fewer than asked for if the socket has no more for now.
  size_t read(MutableBytes out);
  /// Whether it holds input that the socket no longer shows.
  bool has_input() const;
  /// Appends to `out`.
  void encrypt(Bytes plain, Buffer& out);
  /// Gives `send` batches that fit in the processor's cache, until it returns false. Returns how much of `pieces` those
  /// held.
  size_t encrypt_in_batches(std::span<const Bytes> pieces, Buffer& scratch, const std::function<bool(Bytes)>& send);

 private:
  TlsStream(const TlsContext& context, int socket);
  static int receive_into(bio_st* bio, char* out, int size);
  static int keep_to_send(bio_st* bio, const char* bytes, int size);
  /// After a call that did not succeed: throws unless it only lacks input.
  void check(int result) const;

  const int socket_;
  ssl_st* ssl_ = nullptr;
  std::string received_;
  bool hung_up_ = false;
  Buffer* out_ = nullptr;
  size_t records_with_key_ = 0;
};

}  // namespace tensorstash
