#pragma once

#include <functional>

#include "daemon/monitor/monitor.h"
#include "daemon/store/store.h"
#include "daemon/store/tokens.h"

namespace tensorstash::daemon {

class Remote;

/// What requests are answered from.
struct Services {
  Store& store;
  Tokens& tokens;
  Monitor& monitor;
  /// Null if there is none.
  Remote* remote = nullptr;
  /// Gives what TLS clients are to trust, as PEM.
  std::function<std::string()> certificate;
};

}  // namespace tensorstash::daemon
