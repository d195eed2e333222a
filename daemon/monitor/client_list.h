#pragma once

#include <list>
#include <map>
#include <mutex>

#include "daemon/monitor/monitor.h"

namespace tensorstash::daemon {

inline bool is_visitor(const Caller& caller) { return caller.user == Caller::nobody; }

/// Whether `viewer` may see a user's connections and usage.
inline bool may_know_of(const Caller& viewer, uid_t user) {
  return !is_visitor(viewer) && viewer.access_to_all_of(owner_for(user)) != Access::none;
}

/// Who is connected, and what users are called. Thread-safe.
class ClientList {
 public:
  std::unique_ptr<Monitor::Client> join(const Caller& caller, const Peer& peer);
  /// Counts all connections, and lists those that `viewer` may know of.
  void describe(const Caller& viewer, wire::Status& out);
  /// It asks the system at most once a minute for each user.
  std::string user_name(uid_t user);

 private:
  using Clock = std::chrono::steady_clock;
  class Presence;
  struct Entry {
    uid_t user = 0;
    pid_t process = 0;
    std::string host;
    Clock::time_point since = Clock::now();
    std::weak_ptr<Version> writing;
  };
  struct KnownName {
    std::string text;
    Clock::time_point until;
  };

  std::mutex mutex_;
  /// Oldest first.
  std::list<Entry> entries_;
  std::map<uid_t, KnownName> names_;
};

}  // namespace tensorstash::daemon
