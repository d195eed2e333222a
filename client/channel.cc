#include "client/channel.h"

#include <algorithm>
#include <thread>

#include "client/embedded.h"
#include "client/interrupt.h"
#include "codec/fail.h"

namespace tensorstash {
namespace {

using Clock = std::chrono::steady_clock;

/// A request that keeps killing the daemon must not be sent for ever.
constexpr int attempts_max = 20;
/// A daemon that is stopping drops those who have just connected, and its successor may hold the same socket.
constexpr int greetings_max = 3;
constexpr Channel::Duration pause_max{50};

}  // namespace

std::unique_ptr<Connection> Channel::connect(Duration patience) const {
  const bool embedded = endpoint_.address.kind == Address::Kind::folder;
  const std::filesystem::path& folder = endpoint_.address.path;
  // Another client's daemon may be starting or stopping in the folder.
  const Clock::time_point deadline = Clock::now() + (embedded ? restart_time : patience);
  int greetings = 0;
  for (Duration pause{0};; pause = std::min(2 * pause + Duration(1), pause_max)) {
    try {
      return std::make_unique<Connection>(endpoint_);
    } catch (const Disconnected& error) {
      const bool was_dropped = error.when != Disconnected::When::connecting && ++greetings < greetings_max;
      if (!was_dropped && Clock::now() >= deadline) throw;
    }
    std::this_thread::sleep_for(pause);
    check_interrupt();
    if (!embedded) continue;
    if (!holds_store(folder))
      fail(Code::not_found, "there is no store in {}; check the path, or make one with serve(folder)",
           quote(folder.native()));
    start_daemon(endpoint_.daemon_program, folder);
  }
}

void Channel::repeatable(const std::function<void(Connection&)>& exchange, Duration patience) {
  for (int attempt = 1;; ++attempt) {
    std::unique_ptr<Connection> connection = take_idle();
    if (!connection) connection = connect(patience);
    try {
      return run(std::move(connection), exchange);
    } catch (const Disconnected&) {
      close_idle();
      if (attempt == attempts_max) throw;
    }
  }
}

wire::Reply Channel::call(const wire::Request& request, Fd* descriptor, Duration patience) {
  wire::Reply reply;
  repeatable([&](Connection& connection) { reply = connection.call(request, descriptor); }, patience);
  return reply;
}

wire::Reply Channel::call_once(const wire::Request& request) {
  for (int attempt = 1;; ++attempt) {
    std::unique_ptr<Connection> connection = take_idle();
    if (!connection || connection->has_input()) connection = connect();
    try {
      wire::Reply reply;
      run(std::move(connection), [&](Connection& fresh) { reply = fresh.call(request); });
      return reply;
    } catch (const Disconnected& error) {
      close_idle();
      if (error.when != Disconnected::When::before_request || attempt == attempts_max) throw;
    }
  }
}

void Channel::close_idle() {
  const std::lock_guard lock(idle_->mutex);
  idle_->connections.clear();
}

std::unique_ptr<Connection> Channel::take_idle() {
  Idle& idle = idle_.get();
  const std::lock_guard lock(idle.mutex);
  if (idle.connections.empty()) return nullptr;
  std::unique_ptr<Connection> connection = std::move(idle.connections.back());
  idle.connections.pop_back();
  return connection;
}

void Channel::run(std::unique_ptr<Connection> connection, const std::function<void(Connection&)>& exchange) {
  const auto keep = [&] {
    if (!connection->is_between_exchanges()) return;
    const std::lock_guard lock(idle_->mutex);
    idle_->connections.push_back(std::move(connection));
  };
  try {
    exchange(*connection);
  } catch (const Error&) {
    keep();
    throw;
  }
  keep();
}

}  // namespace tensorstash
