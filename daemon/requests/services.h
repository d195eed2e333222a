#pragma once

#include <functional>

#include "daemon/monitor/monitor.h"
#include "daemon/store/store.h"
#include "daemon/store/tokens.h"

namespace tensorstash::daemon {

class Remotes;

/// What requests are answered from.
struct Services {
  Store& store;
  Tokens& tokens;
  Monitor& monitor;
  Remotes& remotes;
  /// Gives what TLS clients are to trust, as PEM.
  std::function<std::string()> certificate;
};

}  // namespace tensorstash::daemon
