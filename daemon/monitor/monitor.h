#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "codec/status.pb.h"
#include "daemon/access/peer.h"
#include "daemon/store/store.h"

namespace tensorstash::daemon {

/// What the daemon knows of its own work. Thread-safe.
class Monitor {
 public:
  /// A client that has been let in. It is listed until this is destroyed.
  class Client {
   public:
    virtual ~Client() = default;
    virtual void set_writing(const std::shared_ptr<Version>& /*version*/) {}
  };

  Monitor(Store& store, Path folder, std::string remote);

  std::unique_ptr<Client> join(const Caller& caller, const Peer& peer);
  /// Never waits.
  void report(const Caller& caller, const wire::Report& report);
  /// All that the caller may know. May wait for the disk.
  wire::Status status(const Caller& caller);
  /// Call it every second.
  void tick();

 private:
  Store& store_;
  const Path folder_;
  const std::string remote_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::atomic<size_t> clients_ = 0;
};

}  // namespace tensorstash::daemon
