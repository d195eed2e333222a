#pragma once

#include <utility>

#include <boost/asio/steady_timer.hpp>
#include <memory>

#include "daemon/requests/requests.h"
#include "daemon/server/frame_socket.h"
#include "daemon/server/ingest.h"
#include "system/shared_pipe.h"

namespace tensorstash::daemon {

/// One client's connection. It only waits; the work is done by Requests, ReadStream and Ingest on the pools.
class Session : public std::enable_shared_from_this<Session> {
 public:
  /// The socket's executor is a strand.
  Session(Context& context, Socket socket, bool tls);
  ~Session();

  FrameSocket& socket() { return socket_; }
  /// Whether it still has not said hello, or has been refused and not left, and has been so since before `since`.
  bool is_loitering(std::chrono::steady_clock::time_point since) const { return seat_.is_stranger_since(since); }
  /// Whether its token was found revoked at an earlier call too. The time between lets a busy client be told why.
  /// From one thread at a time.
  bool has_outstayed_token() { return std::exchange(found_revoked_, admitted_ && requests_->caller().is_revoked()); }
  /// Whether it holds a share of the frame budget while its peer does nothing.
  bool is_hoarding() const { return socket_.is_stalled() && share_.is_held(); }

  /// Serves until the connection ends, and leaves an open writer's version filling. Never throws.
  Task<> run();
  /// Ends the connection, but first answers a request that may have changed something. From any thread.
  void stop();

 private:
  /// What a stop finds it doing.
  enum class Phase : uint8_t { between_requests, answering, other };

  Task<> shake_hands();
  Task<> greet();
  Task<> converse();
  /// Gives nothing if the daemon is stopping.
  Task<std::optional<FrameHeader>> next_header();
  Task<wire::Request> read_request(FrameHeader header);
  Task<> read_elements(FrameHeader header);
  Task<> answer(const wire::Request& request);
  Task<> send_records(const wire::Request& request);
  Task<> run_stream(const wire::Request& request, std::optional<ReadStream>& stream);
  Task<> serve_writer(const wire::Request& request);
  Task<bool> answer_writer(const wire::Request& request);
  Task<> drop_writer();
  Task<> send(wire::Reply reply, Fd descriptor = {});

  Line line();
  Workers& pool_for(const wire::Request& request);
  Task<> take_share(size_t bytes);
  /// Runs `work` on a pool, and rethrows what it throws.
  Task<> run_on(Workers& pool, std::function<void()> work);
  /// Returns after the next call of the function from `waker`, or sooner.
  Task<> sleep();
  std::function<void()> waker();

  Context& context_;
  FrameSocket socket_;
  asio::steady_timer alarm_;
  const bool tls_;
  Roster::Seat seat_;
  std::atomic<bool> admitted_ = false;
  bool found_revoked_ = false;
  FrameBudget::Share share_;
  Phase phase_ = Phase::other;
  bool stopping_ = false;
  /// Set once the client has been let in.
  std::optional<Requests> requests_;
  std::shared_ptr<Ingest> ingest_;
  std::optional<SharedPipe> pipe_;
};

}  // namespace tensorstash::daemon
