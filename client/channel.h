#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "client/connection.h"
#include "system/process.h"

namespace tensorstash {

/// Connections to one daemon, made when needed and kept for reuse. Thread-safe and fork-safe.
class Channel {
 public:
  using Duration = std::chrono::milliseconds;
  /// How long an open reader waits for a daemon that is restarting.
  static constexpr Duration restart_time{30'000};

  explicit Channel(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  const Endpoint& endpoint() const { return endpoint_; }

  /// A new connection that is the caller's own. Starts a folder's daemon if there is none.
  std::unique_ptr<Connection> connect(Duration patience = {}) const;

  /// Runs an exchange that is safe to repeat, and does repeat it if the daemon goes away and is back within `patience`.
  void repeatable(const std::function<void(Connection&)>& exchange, Duration patience = {});
  wire::Reply call(const wire::Request& request, Fd* descriptor = nullptr, Duration patience = {});
  /// For a request that the daemon must not act on twice.
  wire::Reply call_once(const wire::Request& request);

  void close_idle();

 private:
  struct Idle {
    std::mutex mutex;
    std::vector<std::unique_ptr<Connection>> connections;
  };

  std::unique_ptr<Connection> take_idle();
  void run(std::unique_ptr<Connection> connection, const std::function<void(Connection&)>& exchange);

  const Endpoint endpoint_;
  PerProcess<Idle> idle_;
};

}  // namespace tensorstash
