#include "daemon/server/server.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>
#include <thread>

#include "daemon/monitor/http_server.h"
#include "daemon/server/pulse.h"
#include "daemon/server/session.h"
#include "daemon/server/systemd.h"
#include "system/process.h"

namespace tensorstash::daemon {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Acceptor = asio::basic_socket_acceptor<asio::generic::stream_protocol>;

/// Also how long an appended element may go without becoming durable.
constexpr auto tick = 1s;
/// How often to look for stalled clients while others queue behind them.
constexpr auto hurried_tick = 100ms;
constexpr auto loitering_max = 5s;
/// How long the event loop or a pool may show no life before the health check fails.
constexpr auto silence_max = 10s;
constexpr auto accept_retry = 50ms;
/// How long a stop waits for the answers to requests that are under way, and how often it looks.
constexpr auto stop_grace = 3s;
constexpr auto stop_poll = 2ms;

void mask_reloads(int how) {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGHUP);
  ::pthread_sigmask(how, &signals, nullptr);
}

void log_failure(const std::exception_ptr& failure) {
  if (failure) spdlog::error("{}", error_reply(failure).error().message());
}

/// Accepts connections and keeps house. All of it runs on one strand.
class Server {
 public:
  Server(const Services& services, Certificates& certificates, const FolderLock& lock, const ServerOptions& options,
         unsigned cores)
      : lock_(lock), options_(options), context_(services, certificates, cores) {}

  void run(std::list<Listener>& listeners, unsigned threads) {
    for (Listener& listener : listeners) {
      acceptors_.emplace_back(strand_, asio::generic::stream_protocol(listener.family(), 0),
                              listener.take_socket().release());
      asio::co_spawn(strand_, accept(acceptors_.back(), listener.is_tls()), log_failure);
    }
    asio::co_spawn(strand_, take_signals(), log_failure);
    asio::co_spawn(strand_, keep_house(), log_failure);
    asio::co_spawn(strand_, take_pulses(), log_failure);
    std::optional<HttpServer> http;
    if (options_.http != nullptr) {
      http.emplace(
          options_.http->take_socket(), context_.services.monitor, context_.services.tokens,
          [this] { return is_healthy(); }, options_.http_names);
    }
    systemd::notify_ready(options_.status);
    std::vector<std::jthread> others;
    for (unsigned i = 1; i < threads; ++i) others.emplace_back([this] { io_.run(); });
    mask_reloads(SIG_UNBLOCK);
    io_.run();
    mask_reloads(SIG_BLOCK);
  }

 private:
  Task<> accept(Acceptor& acceptor, bool tls) {
    asio::steady_timer pause(strand_);
    for (bool warned = false; acceptor.is_open();) {
      boost::system::error_code error;
      Socket socket(asio::make_strand(io_));
      co_await acceptor.async_accept(socket, asio::redirect_error(asio::use_awaitable, error));
      if (!acceptor.is_open()) break;
      if (error) {
        // Out of descriptors, most likely. The client waits in the backlog until another has left.
        if (!std::exchange(warned, true)) spdlog::warn("cannot accept a connection: {}", error.message());
        pause.expires_after(accept_retry);
        co_await pause.async_wait(asio::use_awaitable);
        continue;
      }
      start_session(std::move(socket), tls);
    }
  }

  void start_session(Socket socket, bool tls) try {
    last_busy_ = Clock::now();
    const auto session = std::make_shared<Session>(context_, std::move(socket), tls);
    sessions_.push_back(session);
    asio::co_spawn(session->socket().executor(), session->run(),
                   [session](const std::exception_ptr& failure) { log_failure(failure); });
  } catch (const boost::system::system_error& error) {
    spdlog::trace("a connection ended at once: {}", error.what());
  } catch (const std::exception& error) {
    spdlog::warn("cannot serve a connection: {}", error.what());
  }

  Task<> take_signals() {
    while (!stopping_) {
      boost::system::error_code cancelled;
      const int signal = co_await signals_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
      if (cancelled || signal != SIGHUP) {
        stop();
      } else if (!stopping_) {
        chores_.post([this] { reload(); });
      }
    }
  }

  void reload() {
    systemd::notify_reloading();
    const std::string note = options_.reload();
    if (!stopping_) systemd::notify_ready(note.empty() ? options_.status : options_.status + "; " + note);
  }

  /// That this runs shows that the event loop is alive. The remote's pool waits for others, so it does not count.
  Task<> take_pulses() {
    const std::optional<Clock::duration> watchdog = systemd::watchdog_time();
    bool compute_alive = false;
    bool disk_alive = false;
    while (!stopping_) {
      compute_alive = compute_pulse_.check() || compute_alive;
      disk_alive = disk_pulse_.check() || disk_alive;
      if (watchdog && compute_alive && disk_alive) {
        systemd::notify_alive();
        compute_alive = disk_alive = false;
      }
      boost::system::error_code cancelled;
      pulse_timer_.expires_after(watchdog ? std::min<Clock::duration>(*watchdog / 4, tick) : tick);
      co_await pulse_timer_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    }
  }

  /// From any thread. An event loop that is stuck takes no pulses.
  bool is_healthy() const {
    return !stopping_ && std::max(compute_pulse_.silence(), disk_pulse_.silence()) < silence_max;
  }

  Task<> keep_house() {
    for (Clock::time_point next_tick = Clock::now() + tick; !stopping_;) {
      boost::system::error_code cancelled;
      timer_.expires_at(context_.budget.has_queue() ? std::min(next_tick, Clock::now() + hurried_tick) : next_tick);
      co_await timer_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
      drop_bad_sessions();
      if (Clock::now() < next_tick) continue;
      next_tick = Clock::now() + tick;
      // Not on the disk's pool, which can be so far behind that another host would take the folder.
      if (!showing_life_.exchange(true)) {
        chores_.post([this] {
          lock_.show_life();
          showing_life_ = false;
        });
      }
      if (!tidying_.exchange(true)) {
        context_.disk.post([this] {
          retired_versions_ = context_.services.store.keep_house();
          context_.services.monitor.tick();
          tidying_ = false;
        });
      }
      if (context_.connections > 0 || retired_versions_ > 0) last_busy_ = Clock::now();
      if (options_.idle_exit && Clock::now() - last_busy_ >= *options_.idle_exit) stop();
    }
  }

  /// Drops clients who never got in or whose token has been revoked, and those stalled in mid-frame if others are
  /// waiting for their memory.
  void drop_bad_sessions() {
    std::erase_if(sessions_, [](const auto& session) { return session.expired(); });
    const Clock::time_point now = Clock::now();
    const bool others_wait = context_.budget.has_queue();
    for (const auto& weak : sessions_) {
      const auto session = weak.lock();
      if (!session) continue;
      if ((others_wait && session->is_hoarding()) || session->is_loitering(now - loitering_max) ||
          session->has_outstayed_token()) {
        session->socket().shut_down();
      }
    }
  }

  void stop() {
    if (stopping_.exchange(true)) return;
    systemd::notify_stopping();
    for (Acceptor& acceptor : acceptors_) acceptor.close();
    signals_.cancel();
    timer_.cancel();
    pulse_timer_.cancel();
    asio::co_spawn(strand_, end_sessions(), log_failure);
  }

  Task<> end_sessions() {
    for (const auto& weak : sessions_) {
      if (const auto session = weak.lock()) session->stop();
    }
    asio::steady_timer pause(strand_);
    for (const Clock::time_point due = Clock::now() + stop_grace; context_.connections > 0 && Clock::now() < due;) {
      pause.expires_after(stop_poll);
      co_await pause.async_wait(asio::use_awaitable);
    }
    for (const auto& weak : sessions_) {
      if (const auto session = weak.lock()) session->socket().shut_down();
    }
  }

  const FolderLock& lock_;
  const ServerOptions& options_;
  asio::io_context io_;
  asio::strand<asio::io_context::executor_type> strand_ = asio::make_strand(io_);
  asio::signal_set signals_{strand_, SIGTERM, SIGINT, SIGHUP};
  asio::steady_timer timer_{strand_};
  asio::steady_timer pulse_timer_{strand_};
  std::list<Acceptor> acceptors_;
  std::vector<std::weak_ptr<Session>> sessions_;
  Clock::time_point last_busy_ = Clock::now();
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> tidying_ = false;
  std::atomic<bool> showing_life_ = false;
  std::atomic<size_t> retired_versions_ = 0;
  /// Late, so that its pools finish before anything that their tasks use is destroyed.
  Context context_;
  Pulse compute_pulse_{context_.compute};
  Pulse disk_pulse_{context_.disk};
  Workers chores_{1};
};

}  // namespace

void hold_reloads() { mask_reloads(SIG_BLOCK); }

void serve(const Services& services, Certificates& certificates, const FolderLock& lock, std::list<Listener>& listeners,
           const ServerOptions& options) {
  const unsigned cores = usable_cores();
  Server(services, certificates, lock, options, cores).run(listeners, std::clamp(cores / 4, 1U, 8U));
}

}  // namespace tensorstash::daemon
