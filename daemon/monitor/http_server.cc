#include "daemon/monitor/http_server.h"

#include <spdlog/spdlog.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <deque>
#include <thread>

#include "daemon/monitor/site.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t connections_max = 64;
/// A browser sends along the cookies of all else that runs on the host.
constexpr size_t request_bytes_max = size_t{32} * 1024;
constexpr auto request_time_max = 5s;
constexpr auto response_time_max = 10s;
constexpr auto accept_retry = 100ms;

/// One connection, which carries one request.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(tcp::socket socket, Site& site) : socket_(std::move(socket)), site_(site) {}

  void start() {
    allow(request_time_max);
    parser_.header_limit(request_bytes_max);
    http::async_read_header(socket_, input_, parser_,
                            [self = shared_from_this()](error_code error, size_t) { self->send(self->answer(error)); });
  }

  void drop() {
    error_code ignored;
    socket_.close(ignored);
  }

 private:
  void allow(std::chrono::seconds time) {
    timer_.expires_after(time);
    timer_.async_wait([weak = weak_from_this()](error_code cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->drop();
    });
  }

  Site::Response answer(error_code error) {
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      return Site::plain(431, "the request's headers are too large");
    }
    if (error) return Site::plain(400, "the request is not HTTP");
    const auto& request = parser_.get();
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      Site::Response refusal = Site::plain(405, "nothing can be changed from here");
      refusal.headers.emplace_back("Allow", "GET, HEAD");
      return refusal;
    }
    if (request.count(http::field::host) > 1) return Site::plain(400, "the request names two hosts");
    SocketAddress peer{.size = sizeof peer.storage};
    const bool is_known =
        ::getpeername(socket_.native_handle(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.size) == 0;
    return site_.answer({.target = request.target(),
                         .host = request[http::field::host],
                         .authorization = request[http::field::authorization],
                         .from_loopback = is_known && peer.is_loopback()});
  }

  void send(Site::Response answer) {
    response_.result(answer.status);
    for (const auto& [name, value] : answer.headers) response_.set(name, value);
    response_.keep_alive(false);
    response_.content_length(answer.body.size());
    if (parser_.get().method() != http::verb::head) response_.body() = std::move(answer.body);
    allow(response_time_max);
    http::async_write(socket_, response_, [self = shared_from_this()](error_code error, size_t) {
      if (!error) self->socket_.shutdown(tcp::socket::shutdown_send, error);
      if (!error) self->drain();
    });
  }

  /// Closing with input unread would reset the connection, and the response might be lost.
  void drain() {
    socket_.async_read_some(asio::buffer(unwanted_), [self = shared_from_this()](error_code error, size_t size) {
      self->drained_bytes_ += size;
      if (!error && self->drained_bytes_ <= 4 * request_bytes_max) self->drain();
    });
  }

  tcp::socket socket_;
  Site& site_;
  asio::steady_timer timer_{socket_.get_executor()};
  boost::beast::flat_buffer input_{request_bytes_max};
  http::request_parser<http::empty_body> parser_;
  http::response<http::string_body> response_;
  std::array<char, 4096> unwanted_{};
  size_t drained_bytes_ = 0;
};

}  // namespace

class HttpServer::Loop {
 public:
  Loop(Fd listening, Site site) : site_(std::move(site)) {
    // An acceptor that is already bound never looks at its family.
    acceptor_.assign(tcp::v6(), listening.get());
    listening.release();
    accept();
    thread_ = std::jthread([this] { run(); });
  }

  ~Loop() { io_.stop(); }

 private:
  void run() {
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        spdlog::warn("dropped an HTTP request: {}", error.what());
      }
    }
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (error) {
        pause_.expires_after(accept_retry);
        return pause_.async_wait([this](error_code) { accept(); });
      }
      accept();
      admit(std::move(socket));
    });
  }

  /// The oldest connection makes room, so that idle ones cannot shut out a health check.
  void admit(tcp::socket socket) {
    std::erase_if(open_, [](const auto& exchange) { return exchange.expired(); });
    if (open_.size() == connections_max) {
      open_.front().lock()->drop();
      open_.pop_front();
    }
    const auto exchange = std::make_shared<Exchange>(std::move(socket), site_);
    open_.push_back(exchange);
    exchange->start();
  }

  Site site_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  std::deque<std::weak_ptr<Exchange>> open_;
  std::jthread thread_;
};

HttpServer::HttpServer(Fd listening, Monitor& monitor, const Tokens& tokens, std::function<bool()> is_healthy,
                       std::vector<std::string> names)
    : loop_(std::make_unique<Loop>(std::move(listening),
                                   Site(monitor, tokens, std::move(is_healthy), std::move(names)))) {}

HttpServer::~HttpServer() = default;

}  // namespace tensorstash::daemon
