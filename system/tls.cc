#include "system/tls.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "codec/fail.h"
#include "codec/limits.h"
#include "system/address.h"
#include "system/process.h"

namespace tensorstash {
namespace {

using Cause = TlsFailure::Cause;

/// What goes to or from the socket in one call: many records, and still within the processor's cache.
constexpr size_t batch_bytes = 128 * limits::KiB;
/// AES-GCM is safe for about 2^24 records with one key, and OpenSSL does not change keys by itself.
constexpr size_t records_per_key = 1 << 14;
constexpr size_t ca_bytes_max = 16 * limits::MiB;

/// Is held around every use of OpenSSL. A child must not inherit OpenSSL's locks from a thread that it does not have,
/// and no thread may be inside while OpenSSL tears itself down at exit.
class InLibrary {
 public:
  InLibrary() {
    static const bool prepared = prepare();
    static_cast<void>(prepared);
    ::pthread_rwlock_rdlock(&lock);
  }
  InLibrary(const InLibrary&) = delete;
  InLibrary& operator=(const InLibrary&) = delete;
  ~InLibrary() { ::pthread_rwlock_unlock(&lock); }

  static bool is_usable() { return !exiting; }
  static void begin_call() {
    if (exiting) fail(Code::unavailable, "the process is exiting");
    ERR_clear_error();
  }

 private:
  static bool prepare() {
    OPENSSL_init_ssl(OPENSSL_INIT_LOAD_SSL_STRINGS, nullptr);
    ::pthread_atfork([] { ::pthread_rwlock_wrlock(&lock); }, [] { ::pthread_rwlock_unlock(&lock); },
                     [] { lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP; });
    // Later than OpenSSL's own, so it runs earlier.
    return std::atexit([] {
             ::pthread_rwlock_wrlock(&lock);
             exiting = true;
             ::pthread_rwlock_unlock(&lock);
           }) == 0;
  }

  static inline pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  static inline bool exiting = false;
};

[[noreturn]] void fail_setup() { fail(Code::resource_exhausted, "cannot set up TLS: {}", take_tls_error()); }

TlsContext make_context(const SSL_METHOD* (*method)()) {
  SSL_CTX* context = nullptr;
  {
    const InLibrary inside;
    InLibrary::begin_call();
    context = SSL_CTX_new(method());
    if (context == nullptr) fail_setup();
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384");
    SSL_CTX_set_read_ahead(context, 1);
  }
  return {context, [](SSL_CTX* unused) {
            const InLibrary inside;
            if (InLibrary::is_usable()) SSL_CTX_free(unused);
          }};
}

/// OpenSSL knows only the place of the distribution that built it, and may have come along with this library.
std::string system_ca() {
  if (const char* chosen = std::getenv("SSL_CERT_FILE")) return chosen;  // NOLINT(concurrency-mt-unsafe)
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::error_code unreadable; std::filesystem::exists(path, unreadable)) return path;
  }
  return {};
}

TlsContext make_client_context(const std::string& ca) {
  TlsContext context = make_context(TLS_client_method);
  const InLibrary inside;
  InLibrary::begin_call();
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  // What the user trusts need not be a root.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context.get()), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_default_read_buffer_len(context.get(), batch_bytes);
  if (!ca.empty() && SSL_CTX_load_verify_file(context.get(), ca.c_str()) != 1) {
    fail(Code::invalid_argument,
         "{} holds no certificate ({}); save what `tensorstash certificate` prints there, as plain text or UTF-8",
         quote(ca), take_tls_error());
  }
  return context;
}

Cause cause_of(int verdict) {
  switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return Cause::wrong_name;
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return Cause::out_of_date;
    default:
      return Cause::untrusted;
  }
}

}  // namespace

TlsContext make_server_context() {
  TlsContext context = make_context(TLS_server_method);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_options(context.get(), SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  return context;
}

TlsContext client_context(const std::string& ca) {
  const std::string path = ca.empty() ? system_ca() : ca;
  std::string content;
  try {
    if (!path.empty()) content = Fd::open(path, O_RDONLY | O_NONBLOCK).read(0, ca_bytes_max);
  } catch (const Error& error) {
    fail(error.code() == Code::resource_exhausted ? error.code() : Code::invalid_argument,
         "the certificates to trust are not to be had: {}", error.what());
  }
  // Parsing a system's certificates takes far longer than a handshake.
  struct Last {
    std::mutex mutex;
    std::string content;
    TlsContext context;
  };
  Last& last = process_wide<Last>();
  const std::lock_guard lock(last.mutex);
  if (!last.context || last.content != content || content.empty()) {
    last.context = make_client_context(path);
    last.content = std::move(content);
  }
  return last.context;
}

std::string take_tls_error() {
  const auto first = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(first)) return std::generic_category().message(ERR_GET_REASON(first));
  const char* reason = ERR_reason_error_string(first);
  return reason != nullptr ? reason : "no reason given";
}

TlsStream::TlsStream(const TlsContext& context, int socket) : socket_(socket) {
  const InLibrary inside;
  InLibrary::begin_call();
  static BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "tensorstash");
    if (made == nullptr) fail_setup();
    BIO_meth_set_read(made, receive_into);
    BIO_meth_set_write(made, keep_to_send);
    BIO_meth_set_ctrl(made, [](BIO*, int command, auto, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  BIO* bio = BIO_new(method);
  ssl_ = bio != nullptr ? SSL_new(context.get()) : nullptr;
  if (ssl_ == nullptr) {
    BIO_free(bio);
    fail_setup();
  }
  BIO_set_data(bio, this);
  SSL_set_bio(ssl_, bio, bio);
}

TlsStream::TlsStream(const TlsContext& context, int socket, const std::string& host) : TlsStream(context, socket) {
  const InLibrary inside;
  InLibrary::begin_call();
  SSL_set_connect_state(ssl_);
  SSL_set_hostflags(ssl_, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  // Without an IPv6 address's interface, or a name's last dot.
  std::string name = host.substr(0, host.find('%'));
  if (name.ends_with('.')) name.pop_back();
  const bool accepted = is_ip_address(name) ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl_), name.c_str()) == 1
                                            : is_host_name(name) && SSL_set1_host(ssl_, name.c_str()) == 1 &&
                                                  SSL_set_tlsext_host_name(ssl_, name.data()) == 1;
  if (!accepted) fail(Code::invalid_argument, "no certificate can be for the host {}", quote(host));
}

TlsStream::TlsStream(const TlsContext& context, int socket, Bytes received) : TlsStream(context, socket) {
  received_ = text_of(received);
  SSL_set_accept_state(ssl_);
}

TlsStream::~TlsStream() {
  const InLibrary inside;
  if (InLibrary::is_usable()) SSL_free(ssl_);
}

int TlsStream::receive_into(BIO* bio, char* out, int size) {
  auto& self = *static_cast<TlsStream*>(BIO_get_data(bio));
  BIO_clear_retry_flags(bio);
  if (const size_t count = self.received_.copy(out, static_cast<size_t>(size)); count > 0) {
    self.received_.erase(0, count);
    return static_cast<int>(count);
  }
  const ssize_t got = ::recv(self.socket_, out, static_cast<size_t>(size), MSG_DONTWAIT);
  if (got > 0) return static_cast<int>(got);
  self.hung_up_ = got == 0 || (errno != EAGAIN && errno != EINTR);
  if (!self.hung_up_) BIO_set_retry_read(bio);
  return -1;
}

int TlsStream::keep_to_send(BIO* bio, const char* bytes, int size) try {
  // A read has nothing to send but the alert that ends the connection.
  Buffer* out = static_cast<TlsStream*>(BIO_get_data(bio))->out_;
  if (out == nullptr) return -1;
  out->put(bytes_of({bytes, static_cast<size_t>(size)}));
  return size;
} catch (const std::exception&) {
  return -1;
}

void TlsStream::check(int result) const {
  const int error = SSL_get_error(ssl_, result);
  if (error == SSL_ERROR_WANT_READ) return;
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string words = take_tls_error();
  if (const auto verdict = static_cast<int>(SSL_get_verify_result(ssl_)); verdict != X509_V_OK) {
    throw TlsFailure(cause_of(verdict), X509_verify_cert_error_string(verdict));
  }
  if (hung_up_ || error == SSL_ERROR_ZERO_RETURN) throw TlsFailure(Cause::hung_up, "the peer hung up");
  throw TlsFailure(reason == SSL_R_WRONG_VERSION_NUMBER ? Cause::not_tls : Cause::other, words);
}

bool TlsStream::shake_hands(Buffer& out) {
  const InLibrary inside;
  InLibrary::begin_call();
  out_ = &out;
  const int result = SSL_do_handshake(ssl_);
  out_ = nullptr;
  if (result != 1) check(result);
  return result == 1;
}

size_t TlsStream::read(MutableBytes out) {
  const InLibrary inside;
  InLibrary::begin_call();
  size_t done = 0;
  for (size_t got = 0; done < out.size(); done += got) {
    if (const int result = SSL_read_ex(ssl_, out.data() + done, out.size() - done, &got); result != 1) {
      check(result);
      break;
    }
  }
  return done;
}

bool TlsStream::has_input() const { return SSL_has_pending(ssl_) == 1; }

void TlsStream::encrypt(Bytes plain, Buffer& out) {
  if (plain.empty()) return;
  const InLibrary inside;
  InLibrary::begin_call();
  records_with_key_ += plain.size() / SSL3_RT_MAX_PLAIN_LENGTH + 1;
  if (records_with_key_ >= records_per_key && SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    records_with_key_ = 0;
  }
  size_t written = 0;
  out_ = &out;
  const int result = SSL_write_ex(ssl_, plain.data(), plain.size(), &written);
  out_ = nullptr;
  if (result != 1) throw TlsFailure(Cause::other, take_tls_error());
}

size_t TlsStream::encrypt_in_batches(std::span<const Bytes> pieces, Buffer& scratch,
                                     const std::function<bool(Bytes)>& send) {
  size_t taken = 0;
  scratch.clear();
  for (Bytes piece : pieces) {
    while (!piece.empty()) {
      const Bytes part = piece.first(std::min(piece.size(), batch_bytes));
      encrypt(part, scratch);
      piece = piece.subspan(part.size());
      taken += part.size();
      if (scratch.size() < batch_bytes) continue;
      if (!send(scratch.bytes())) return taken;
      scratch.clear();
    }
  }
  if (!scratch.empty()) send(scratch.bytes());
  return taken;
}

}  // namespace tensorstash
