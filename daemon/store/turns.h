#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "codec/protocol.pb.h"
#include "daemon/store/instant.h"

namespace tensorstash::daemon {

/// Named turns, with which clients agree on who does a task. They end with the daemon. Thread-safe; it never waits.
class Turns {
 public:
  /// Stands for a connection, which holds one turn at most.
  using Holder = const void*;

  /// Turns of different `circle`s have nothing to do with each other, so that no user can hold up another.
  wire::Reply::State answer(Holder holder, const std::string& circle, const wire::Request::Turn& request,
                            Instant arrived);
  void release(Holder holder);

 private:
  struct Finished {
    std::string name;
    std::string task;
    Instant time;
  };

  std::mutex mutex_;
  std::map<Holder, std::string> held_;
  /// The latest few. To forget one only has its task done again.
  std::deque<Finished> finished_;
};

}  // namespace tensorstash::daemon
