#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "system/fd.h"

namespace tensorstash::daemon {

class Monitor;
class Tokens;

/// Serves /metrics, /health and the status page, on a thread of its own, until it is destroyed.
class HttpServer {
 public:
  /// `listening` is a TCP socket that is bound and listening. `is_healthy` is called on the server's thread.
  /// A request must address it by number, as localhost, by the host's own name or by one of `names`.
  /// Make it after any fork.
  HttpServer(Fd listening, Monitor& monitor, const Tokens& tokens, std::function<bool()> is_healthy,
             std::vector<std::string> names = {});
  ~HttpServer();

 private:
  class Loop;
  const std::unique_ptr<Loop> loop_;
};

}  // namespace tensorstash::daemon
