#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace tensorstash::daemon {

class Monitor;
class Tokens;

/// What the HTTP server answers, and to whom. For one thread.
class Site {
 public:
  struct Request {
    std::string_view target;
    std::string_view host;
    std::string_view authorization;
    bool from_loopback = false;
  };
  struct Response {
    unsigned status = 0;
    std::string body;
    std::vector<std::pair<std::string, std::string>> headers;
  };

  Site(Monitor& monitor, const Tokens& tokens, std::function<bool()> is_healthy, std::vector<std::string> names);

  /// Answers a GET. It may wait for the disk.
  Response answer(const Request& request);
  /// A line of plain text.
  static Response plain(unsigned status, std::string_view message);

 private:
  Response route(const Request& request);
  bool is_own_host(std::string_view header);

  Monitor& monitor_;
  const Tokens& tokens_;
  const std::function<bool()> is_healthy_;
  std::vector<std::string> names_;
  bool knows_full_name_ = false;
};

}  // namespace tensorstash::daemon
