#include "client/connection.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <set>
#include <system_error>

#include "client/interrupt.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "system/process.h"

namespace tensorstash {
namespace {

/// How often a wait wakes to see whether it has been interrupted.
constexpr timeval wait_slice = {0, 50'000};
using When = Disconnected::When;
/// For each of a host's addresses.
constexpr std::chrono::seconds connect_time_max{10};
constexpr size_t reply_bytes_max = 1024 * limits::MiB;

/// The sockets that a forked child must close.
struct OpenSockets {
  std::mutex mutex;
  std::set<int> fds;
};

OpenSockets& open_sockets() {
  static OpenSockets* const sockets = [] {
    ::pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                     [] {
                       for (const int fd : open_sockets().fds) ::close(fd);
                       open_sockets().fds.clear();
                       open_sockets().mutex.unlock();
                     });
    return new OpenSockets;
  }();
  return *sockets;
}

/// Root counts as this user, since it can read the environment anyway.
bool is_served_by_this_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && (peer.uid == ::geteuid() || peer.uid == 0);
}

[[noreturn]] void fail_handshake(const TlsFailure& failure, const Endpoint& endpoint) {
  const std::string address = quote(endpoint.address.text());
  switch (failure.cause) {
    case TlsFailure::Cause::hung_up:
      throw Disconnected(fmt::format("the daemon at {} hung up before TLS was set up", address), When::before_request);
    case TlsFailure::Cause::not_tls:
      fail(Code::invalid_argument, "what listens at {} does not speak TLS; check the port, or write tcp://", address);
    case TlsFailure::Cause::untrusted:
      fail(Code::permission_denied,
           "the certificate of {} is not trusted by {} ({}); run `tensorstash certificate` on the daemon's host, and "
           "give a file with its output as ca= or in $TENSORSTASH_CA",
           address, endpoint.ca.empty() ? "this system" : quote(endpoint.ca), failure.what());
    case TlsFailure::Cause::wrong_name:
      fail(Code::permission_denied,
           "the certificate of {} is not for {}; connect by a name that it has, or add this one to [tls] names in "
           "the daemon's settings",
           address, quote(endpoint.address.host));
    case TlsFailure::Cause::out_of_date:
      fail(Code::permission_denied, "cannot trust {}: {}; check both hosts' clocks, or renew it and reload the daemon",
           address, failure.what());
    default:
      fail(Code::unavailable, "cannot set up TLS 1.3 with {}: {}", address, failure.what());
  }
}

}  // namespace

Connection::Socket::Socket(int family) : process_(process_generation()) {
  const std::lock_guard lock(open_sockets().mutex);
  fd_ = ::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd_ < 0) fail_errno("open a socket");
  open_sockets().fds.insert(fd_);
}

Connection::Socket::~Socket() {
  if (process_ != process_generation()) return;
  const std::lock_guard lock(open_sockets().mutex);
  open_sockets().fds.erase(fd_);
  ::close(fd_);
}

Connection::Connection(const Endpoint& endpoint) : address_(quote(endpoint.address.text())) {
  const TlsContext context = endpoint.address.tls ? client_context(endpoint.ca) : nullptr;
  connect(endpoint.address);
  if (context) shake_hands(endpoint, context);
  wire::Request request;
  request.mutable_hello()->set_protocol(protocol_version);
  if (endpoint.address.kind == Address::Kind::tcp) request.mutable_hello()->set_token(endpoint.token);
  request.mutable_hello()->set_owner(endpoint.owner);
  call(request);
  if (endpoint.address.kind != Address::Kind::folder || endpoint.remote.empty()) return;
  if (!is_served_by_this_user(socket_->get())) {
    fail(Code::permission_denied,
         "the daemon at {} is another user's, so it is given neither a remote nor your credentials; leave out remote= "
         "and unset $TENSORSTASH_REMOTE, or connect to its socket with unix:",
         address_);
  }
  // The folder's daemon may have been started by another program, or before the credentials were set.
  wire::Request::UseRemote& remote = *request.mutable_use_remote();
  remote.set_url(endpoint.remote);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("AWS_")) remote.add_variables(*variable);
  }
  call(request);
}

void Connection::connect(const Address& address) {
  std::vector<SocketAddress> candidates;
  try {
    candidates = address.resolve();
  } catch (const Error& error) {
    if (error.code() == Code::unavailable) throw Disconnected(error.what(), When::connecting);
    if (error.code() != Code::not_found) throw;
  }
  int number = ENOENT;
  for (const SocketAddress& candidate : candidates) {
    number = try_to_connect(candidate);
    if (number == 0) return;
  }
  if (number == EACCES || number == EPERM) {
    fail(Code::permission_denied, "the socket of the daemon at {} is not open to this user", address_);
  }
  throw Disconnected(fmt::format("there is no daemon at {} ({}); start tensorstashd there, or use serve(folder)",
                                 address_, std::generic_category().message(number)),
                     When::connecting);
}

int Connection::try_to_connect(const SocketAddress& address) {
  const int fd = socket_.emplace(address.family()).get();
  ::setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait_slice, sizeof wait_slice);
  ::setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait_slice, sizeof wait_slice);
  tune_socket(fd, address.family());
  const auto due = std::chrono::steady_clock::now() + connect_time_max;
  // Each call waits a moment. Over TCP, the next goes on with the same attempt.
  while (true) {
    check_interrupt();
    if (::connect(fd, address.get(), address.size) == 0 || errno == EISCONN) return 0;
    if (errno != EINTR && errno != EAGAIN && errno != EINPROGRESS && errno != EALREADY) return errno;
    if (address.family() != AF_UNIX && std::chrono::steady_clock::now() > due) return ETIMEDOUT;
  }
}

void Connection::shake_hands(const Endpoint& endpoint, const TlsContext& context) try {
  tls_.emplace(context, socket_->get(), endpoint.address.host);
  while (true) {
    encrypted_.clear();
    const bool done = tls_->shake_hands(encrypted_);
    if (!encrypted_.empty()) send_as_is(std::array{encrypted_.bytes()});
    if (done) return;
    wait_for_input();
  }
} catch (const TlsFailure& failure) {
  fail_handshake(failure, endpoint);
}

void Connection::wait_for_input() const {
  pollfd watched{socket_->get(), POLLIN, 0};
  while (::poll(&watched, 1, wait_slice.tv_usec / 1000) <= 0) check_patience();
}

bool Connection::has_input() const {
  pollfd watched{socket_->get(), POLLIN, 0};
  return (tls_ && tls_->has_input()) || ::poll(&watched, 1, 0) > 0;
}

void Connection::pause(bool failed, When when) const {
  if (failed && errno != EINTR && errno != EAGAIN) {
    throw Disconnected(fmt::format("the daemon at {} has gone away", address_), when);
  }
  check_patience();
}

void Connection::check_patience() const {
  if (std::chrono::steady_clock::now() > deadline_) {
    throw Disconnected(fmt::format("the daemon at {} does not answer", address_));
  }
  check_interrupt();
}

void Connection::send(std::span<const Bytes> pieces) {
  in_exchange_ = true;
  if (!tls_) return send_as_is(pieces);
  try {
    tls_->encrypt_in_batches(pieces, encrypted_, [&](Bytes batch) {
      send_as_is(std::array{batch});
      return true;
    });
  } catch (const TlsFailure& failure) {
    throw Disconnected(fmt::format("the connection to {} has broken: {}", address_, failure.what()));
  }
}

void Connection::send_as_is(std::span<const Bytes> pieces) {
  std::array<iovec, 64> gathered;
  for (size_t skip = 0; !pieces.empty();) {
    const size_t count = std::min(pieces.size(), gathered.size());
    size_t total = 0;
    for (size_t i = 0; i < count; ++i) {
      const Bytes piece = pieces[i].subspan(i == 0 ? skip : 0);
      gathered[i] = {const_cast<uint8_t*>(piece.data()), piece.size()};
      total += piece.size();
    }
    const msghdr message{.msg_iov = gathered.data(), .msg_iovlen = count};
    const ssize_t sent = ::sendmsg(socket_->get(), &message, MSG_NOSIGNAL);
    if (sent != static_cast<ssize_t>(total)) pause(sent < 0, When::before_request);
    skip += static_cast<size_t>(std::max<ssize_t>(sent, 0));
    for (; !pieces.empty() && skip >= pieces.front().size(); pieces = pieces.subspan(1)) skip -= pieces.front().size();
  }
}

void Connection::send(const wire::Request& request) {
  Buffer frame;
  put_control_frame(request, frame);
  send(std::array{frame.bytes()});
}

void Connection::receive_over_tls(MutableBytes out) try {
  while (!(out = out.subspan(tls_->read(out))).empty()) wait_for_input();
} catch (const TlsFailure& failure) {
  throw Disconnected(failure.cause == TlsFailure::Cause::hung_up
                         ? fmt::format("the daemon at {} has gone away", address_)
                         : fmt::format("the connection to {} has broken: {}", address_, failure.what()));
}

void Connection::receive(MutableBytes out) {
  if (tls_) return receive_over_tls(out);
  while (!out.empty()) {
    iovec target{out.data(), out.size()};
    alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(int))> control;
    msghdr message{
        .msg_iov = &target, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    const ssize_t got = ::recvmsg(socket_->get(), &message, MSG_CMSG_CLOEXEC);
    if (got == 0) errno = ECONNRESET;
    if (got <= 0) {
      pause(true, When::unknown);
      continue;
    }
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message); rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      passed_ = Fd(load<int>(CMSG_DATA(rights)));
    }
    descriptor_dropped_ = descriptor_dropped_ || (message.msg_flags & MSG_CTRUNC) != 0;
    out = out.subspan(static_cast<size_t>(got));
  }
}

FrameHeader Connection::receive_header() {
  std::array<uint8_t, sizeof(FrameHeader)> bytes;
  receive(bytes);
  const auto header = load<FrameHeader>(bytes.data());
  header.check(reply_bytes_max);
  return header;
}

wire::Reply Connection::receive_reply(FrameHeader header, Fd* descriptor) {
  wire::Reply reply;
  for (Buffer payload;; header = receive_header()) {
    if (header.type != FrameType::control)
      fail(Code::invalid_argument, "malformed frame: data came in place of a reply");
    payload.resize(header.payload_bytes);
    receive({payload.data(), payload.size()});
    parse_control_frame(payload.bytes(), reply);
    if (!reply.has_moved()) break;
    if (on_moved) on_moved(reply.moved());
    check_patience();
  }
  // A daemon that is stopping says so in place of reading the next request.
  if (reply.has_error() && reply.protocol() != 0) {
    throw Disconnected(fmt::format("the daemon at {} has stopped", address_), When::before_request);
  }
  in_exchange_ = false;
  Fd passed = std::move(passed_);
  if (std::exchange(descriptor_dropped_, false)) fail_errno("take a descriptor from the daemon", EMFILE);
  if (reply.has_error()) throw Error(static_cast<Code>(reply.error().code()), reply.error().message());
  if (descriptor != nullptr) *descriptor = std::move(passed);
  return reply;
}

wire::Reply Connection::call(const wire::Request& request, Fd* descriptor) {
  send(request);
  return receive_reply(receive_header(), descriptor);
}

}  // namespace tensorstash
