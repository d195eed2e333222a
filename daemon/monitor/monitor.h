#pragma once

#include <chrono>
#include <memory>

#include "codec/status.pb.h"
#include "daemon/access/peer.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

struct Overview;

/// What the daemon knows of its own work. Thread-safe.
class Monitor {
 public:
  /// A client that has been let in. It is listed until this is destroyed.
  class Client {
   public:
    virtual ~Client() = default;
    virtual void set_writing(const std::shared_ptr<Version>& version) = 0;
  };

  Monitor(Store& store, Path folder, std::string remote);
  ~Monitor();

  std::unique_ptr<Client> join(const Caller& caller, const Peer& peer);
  /// Never waits.
  void report(const Caller& caller, const wire::Report& report);
  /// All that the caller may know. These may wait for the disk.
  wire::Status status(const Caller& caller);
  Overview overview(const Caller& caller);
  /// Call it every second.
  void tick();

  Counters& counters() { return store_.counters(); }

 private:
  struct State;

  void add_space(const Caller& caller, wire::Status& out);

  Store& store_;
  const Path folder_;
  const std::string remote_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  const std::unique_ptr<State> state_;
};

}  // namespace tensorstash::daemon
