#include "daemon/server/session.h"

#include <spdlog/spdlog.h>

#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "codec/fail.h"
#include "codec/limits.h"

// GCC 12 can destroy a temporary twice if it is made inside a co_await expression, so lambdas here capture only by
// reference, and other arguments are named first.

namespace tensorstash::daemon {
namespace {

/// All that a peer can make the daemon hold before it has been let in.
constexpr size_t hello_bytes_max = 4 * limits::KiB;
/// This much of a frame needs no share of the budget. So small exchanges never queue, and a mere claim takes nothing.
constexpr size_t free_bytes = 32 * limits::KiB;
/// How much larger a request can be in memory than on the wire.
constexpr size_t request_growth = 16;
/// The usual size of a frame of records.
constexpr size_t records_frame_bytes = limits::MiB;

}  // namespace

Session::Session(Context& context, Socket socket, bool tls)
    : context_(context),
      socket_(std::move(socket), tls),
      alarm_(socket_.executor(), asio::steady_timer::time_point::max()),
      tls_(tls),
      seat_(context.roster, socket_.source(), socket_.handle()),
      share_(context.budget, socket_.source()) {
  ++context_.connections;
}

Session::~Session() { --context_.connections; }

Task<> Session::run() {
  std::exception_ptr refusal;
  try {
    if (tls_) co_await shake_hands();
    co_await greet();
    co_await converse();
  } catch (const boost::system::system_error& error) {
    spdlog::trace("a connection ended: {}", error.what());
  } catch (const std::exception& error) {
    spdlog::debug("refused a client: {}", error.what());
    refusal = std::current_exception();
  }
  phase_ = Phase::other;
  try {
    co_await drop_writer();
  } catch (const std::exception& error) {
    spdlog::debug("could not keep an abandoned writer's elements: {}", error.what());
  }
  share_.release();
  if (!refusal || stopping_) co_return;
  try {
    seat_.dismiss();
    wire::Reply reply = requests_ ? requests_->refuse(refusal) : error_reply(refusal);
    co_await send(std::move(reply));
    co_await socket_.discard_input();
  } catch (const std::exception& error) {
    spdlog::trace("a refused connection ended: {}", error.what());
  }
}

Task<> Session::shake_hands() {
  co_await socket_.read_tls_opening();
  for (bool done = false; !done;) {
    co_await run_on(context_.compute, [&] { done = socket_.shake_hands(context_.certificates); });
    co_await socket_.continue_handshake(done);
  }
}

Task<> Session::greet() {
  const FrameHeader header = co_await socket_.read_header(hello_bytes_max);
  const wire::Request request = co_await read_request(header);
  co_await run_on(context_.disk, [&] {
    const Caller& caller = requests_.emplace(context_.services, socket_.peer(), request, line()).caller();
    seat_.admit(caller.user, caller.is_admin);
  });
  admitted_ = true;
  wire::Reply welcome;
  welcome.set_protocol(protocol_version);
  co_await send(std::move(welcome));
}

Task<> Session::converse() {
  wire::Request request;
  while (true) {
    const std::optional<FrameHeader> next = co_await next_header();
    if (!next) {
      // With `protocol` set, an error means that no request has been taken since the last reply.
      wire::Reply farewell = error_reply(std::make_exception_ptr(Error(Code::unavailable, "the daemon is stopping")));
      farewell.set_protocol(protocol_version);
      co_return co_await send(std::move(farewell));
    }
    requests_->note_arrival();
    request = co_await read_request(*next);
    if (request.has_open_writer() || request.has_read()) phase_ = Phase::other;
    if (request.has_open_writer()) break;
    if (request.has_report()) {
      requests_->report(request.report());
    } else {
      co_await answer(request);
    }
    wire::Request().Swap(&request);
    share_.release();
  }
  share_.release();
  co_await serve_writer(request);
}

Task<std::optional<FrameHeader>> Session::next_header() {
  std::optional<FrameHeader> header;
  phase_ = Phase::between_requests;
  try {
    if (!stopping_) header = co_await socket_.read_header(limits::frame_bytes);
  } catch (const boost::system::system_error&) {
    if (!stopping_) throw;
  }
  phase_ = Phase::answering;
  co_return stopping_ ? std::nullopt : header;
}

void Session::stop() {
  asio::post(socket_.executor(), [self = shared_from_this()] {
    self->stopping_ = true;
    if (self->phase_ == Phase::between_requests) self->socket_.cancel();
    if (self->phase_ == Phase::other) self->socket_.shut_down();
  });
}

Task<wire::Request> Session::read_request(FrameHeader header) {
  if (header.type != FrameType::control) fail(Code::invalid_argument, "malformed frame: data came with no writer open");
  Buffer payload;
  co_await socket_.read_until(std::min<size_t>(header.payload_bytes, free_bytes), payload);
  if (header.payload_bytes > free_bytes) {
    co_await take_share(header.payload_bytes * request_growth);
    co_await socket_.read_until(header.payload_bytes, payload);
  }
  wire::Request request;
  parse_control_frame(payload.bytes(), request);
  co_return request;
}

Task<> Session::read_elements(FrameHeader header) {
  const bool shared = header.type == FrameType::shared;
  if (shared && !pipe_) fail(Code::invalid_argument, "malformed frame: this writer has no shared pipe");
  Buffer start;
  if (!shared) co_await socket_.read_until(std::min<size_t>(header.payload_bytes, free_bytes), start);
  // Small frames take a share too, for the recycled buffers that they travel in.
  co_await take_share(std::max<size_t>(header.payload_bytes, free_bytes));
  std::unique_ptr<Frame> frame = context_.frames.take();
  frame->payload.clear();
  frame->payload.reserve(header.payload_bytes);
  if (shared) {
    pipe_->take({frame->payload.extend(header.payload_bytes), header.payload_bytes});
  } else {
    frame->payload.put(start.bytes());
    co_await socket_.read_until(header.payload_bytes, frame->payload);
  }
  ingest_->submit(std::move(frame));
}

Task<> Session::answer(const wire::Request& request) {
  Response response;
  try {
    if (request.has_read()) co_return co_await send_records(request);
    const auto work = [&] { response = requests_->answer(request); };
    Workers& pool = pool_for(request);
    // A wait for the remote must not keep others from the budget.
    if (&pool == &context_.remote) share_.release();
    co_await run_on(pool, work);
    if (const size_t bytes = response.reply.ByteSizeLong(); bytes > free_bytes) {
      // The reply and its frame. Rather than queue with it in hand, make it again: such requests change nothing.
      share_.ask(2 * bytes, waker());
      if (!share_.is_held()) {
        response = Response();
        co_await take_share(2 * bytes);
        co_await run_on(pool, work);
      }
    }
  } catch (const boost::system::system_error&) {
    throw;
  } catch (const std::exception&) {
    response.reply = requests_->refuse(std::current_exception());
  }
  co_await send(std::move(response.reply), std::move(response.descriptor));
}

/// A stream never ends on the event loop, since letting go of a copy's blocks waits for any eviction.
Task<> Session::send_records(const wire::Request& request) {
  std::optional<ReadStream> stream;
  std::exception_ptr failure;
  try {
    co_await run_stream(request, stream);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (stream) {
    share_.release();
    co_await run_on(context_.disk, [&] { stream.reset(); });
  }
  if (failure) std::rethrow_exception(failure);
}

Task<> Session::run_stream(const wire::Request& request, std::optional<ReadStream>& stream) {
  const bool fetches = requests_->may_wait_for_remote(request);
  if (fetches) share_.release();
  const bool request_holds_share = share_.is_held();
  for (bool last = false; !last;) {
    if (fetches && (!stream || stream->needs_fetch())) {
      co_await run_on(context_.remote, [&] {
        if (!stream) stream.emplace(requests_->read(request.read()));
        if (stream->needs_fetch()) stream->fetch();
      });
    }
    co_await take_share(records_frame_bytes);
    std::unique_ptr<Buffer> frames = context_.replies.take();
    co_await run_on(request.read().decode() ? context_.compute : context_.disk, [&] {
      if (!stream) stream.emplace(requests_->read(request.read()));
      last = stream->send([&](std::span<const Bytes> pieces) { return socket_.write_some(pieces); }, *frames);
      socket_.seal(*frames);
      if (last) stream.reset();
    });
    co_await socket_.write_sealed(frames->bytes());
    context_.replies.give_back(std::move(frames));
    if (!request_holds_share) share_.release();
  }
}

Task<> Session::serve_writer(const wire::Request& request) {
  Fd pipe_memory = request.open_writer().shared_pipe() && socket_.peer().user ? SharedPipe::create() : Fd();
  if (pipe_memory) pipe_.emplace(pipe_memory);
  wire::Reply opened;
  co_await run_on(pool_for(request), [&] {
    const auto writer = requests_->open_writer(request.open_writer(), opened);
    try {
      ingest_ = std::make_shared<Ingest>(context_, writer, request.open_writer(), waker());
    } catch (const std::exception&) {
      // Or it would keep the name, and ask this session whether it has hung up long after that is gone.
      context_.services.store.abandon(*writer);
      throw;
    }
  });
  co_await send(std::move(opened), std::move(pipe_memory));

  for (bool open = true; open;) {
    const FrameHeader header = co_await socket_.read_header(limits::frame_bytes);
    if (header.type == FrameType::control) {
      const wire::Request next = co_await read_request(header);
      open = co_await answer_writer(next);
    } else {
      co_await read_elements(header);
      // With the share still held, which bounds the frames that wait beyond limits::in_flight_bytes.
      while (!ingest_->has_room()) co_await sleep();
      ingest_->check();
    }
    share_.release();
  }
}

/// Returns whether the writer is still open.
Task<bool> Session::answer_writer(const wire::Request& request) {
  while (!ingest_->is_idle()) co_await sleep();
  ingest_->check();
  if (!request.has_abandon()) ingest_->check_between_elements();
  wire::Reply reply;
  co_await run_on(pool_for(request), [&] { reply = requests_->answer_writer(ingest_->writer(), request); });
  co_await send(std::move(reply));
  co_return !request.has_close() && !request.has_abandon();
}

Task<> Session::drop_writer() {
  if (!ingest_) co_return;
  const std::shared_ptr<Ingest> ingest = std::move(ingest_);
  while (!ingest->is_idle()) co_await sleep();
  co_await run_on(context_.disk, [&] { context_.services.store.abandon(ingest->writer()); });
}

Task<> Session::send(wire::Reply reply, Fd descriptor) {
  Buffer frame;
  put_control_frame(reply, frame);
  co_await socket_.write(frame.bytes(), std::move(descriptor));
}

Line Session::line() {
  const auto send_now = [this](const wire::Reply& reply) {
    Buffer frame;
    put_control_frame(reply, frame);
    if (socket_.write_some(std::array{frame.bytes()}) == frame.size()) return true;
    // The client has long stopped reading, and no frame can follow a part of one.
    socket_.shut_down();
    return false;
  };
  return {[this] { return socket_.peer_has_hung_up(); }, send_now};
}

Workers& Session::pool_for(const wire::Request& request) {
  return requests_->may_wait_for_remote(request) ? context_.remote : context_.disk;
}

Task<> Session::take_share(size_t bytes) {
  share_.ask(bytes, waker());
  while (!share_.is_held()) co_await sleep();
}

Task<> Session::run_on(Workers& pool, std::function<void()> work) {
  std::exception_ptr failure;
  std::atomic<bool> done = false;
  pool.post([&, wake = waker()] {
    try {
      work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    done = true;
    wake();
  });
  while (!done) co_await sleep();
  if (failure) std::rethrow_exception(failure);
}

Task<> Session::sleep() {
  boost::system::error_code woken;
  co_await alarm_.async_wait(asio::redirect_error(asio::use_awaitable, woken));
}

std::function<void()> Session::waker() {
  return [executor = socket_.executor(), weak = weak_from_this()] {
    asio::post(executor, [weak] {
      if (const auto self = weak.lock()) self->alarm_.cancel();
    });
  };
}

}  // namespace tensorstash::daemon
