#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "daemon/access/caller.h"

namespace tensorstash::daemon {

/// Shares out the daemon's connections, so that neither strangers nor one user can keep others out. Thread-safe.
class Roster {
 public:
  class Seat;

 private:
  using Queue = std::list<Seat*>;

 public:
  /// One connection's place: a stranger's until it is admitted, and again once it is dismissed.
  class Seat {
   public:
    /// `source` tells where the connection comes from. The socket is shut down if the seat is needed for another.
    Seat(Roster& roster, std::string source, int socket);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();

    /// Throws ResourceExhausted. An admin's connections are limited only by the daemon's.
    void admit(Owner user, bool is_admin);
    void dismiss();
    bool is_stranger_since(std::chrono::steady_clock::time_point time) const;

   private:
    friend class Roster;
    enum class State : uint8_t { stranger, member, gone };

    void become_stranger();
    void leave();

    Roster& roster_;
    const std::string source_;
    const int socket_;
    State state_ = State::gone;
    Queue::iterator place_;
    std::chrono::steady_clock::time_point since_;
    Owner user_ = Caller::nobody;
  };

  Roster();

 private:
  const size_t strangers_max_;
  mutable std::mutex mutex_;
  /// By source, the oldest first.
  std::map<std::string, Queue> strangers_;
  size_t stranger_count_ = 0;
  std::map<Owner, size_t> members_;
  size_t member_count_ = 0;
};

}  // namespace tensorstash::daemon
