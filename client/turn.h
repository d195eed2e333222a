#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "system/clock.h"

namespace tensorstash {

class Channel;
class Connection;

/// A lock among a daemon's clients, so that one does a task while the others wait. It is let go when this object or
/// its process ends, or when the daemon restarts: it saves work, and guarantees nothing.
class Turn {
 public:
  /// With `process_age()` as `since`, the processes of one run do the task once.
  Turn(const Channel& channel, std::string name, std::string task, std::chrono::milliseconds since);
  Turn(Turn&&) noexcept;
  Turn& operator=(Turn&&) noexcept;
  ~Turn();

  /// False if the task was finished already.
  bool is_held() const { return connection_ != nullptr; }
  /// Lets go, and tells those who wait for the same task that it is done.
  void finish();
  void release();

 private:
  std::string name_;
  std::string task_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace tensorstash
