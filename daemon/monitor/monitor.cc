#include "daemon/monitor/monitor.h"

#include <unistd.h>

#include <set>

namespace tensorstash::daemon {

Monitor::Monitor(Store& store, Path folder, std::string remote)
    : store_(store), folder_(std::move(folder)), remote_(std::move(remote)) {}

std::unique_ptr<Monitor::Client> Monitor::join(const Caller& /*caller*/, const Peer& /*peer*/) {
  struct Counted : Client {
    explicit Counted(std::atomic<size_t>& count) : count(count) { ++count; }
    ~Counted() override { --count; }
    std::atomic<size_t>& count;
  };
  return std::make_unique<Counted>(clients_);
}

void Monitor::report(const Caller& /*caller*/, const wire::Report& /*report*/) {}

void Monitor::tick() {}

wire::Status Monitor::status(const Caller& caller) {
  wire::Status out;
  out.set_version(TENSORSTASH_VERSION);
  out.set_pid(static_cast<uint32_t>(::getpid()));
  out.set_data_folder(folder_);
  out.set_remote(remote_);
  out.set_uptime_seconds(
      static_cast<uint64_t>((std::chrono::steady_clock::now() - started_) / std::chrono::seconds(1)));
  out.set_connections(clients_);
  std::set<Name> names;
  for (const auto& version : store_.list(caller)) names.insert(name_of(*version->manifest()));
  out.set_datasets(names.size());
  const Space::Usage usage = store_.space().usage();
  out.set_disk_bytes(usage.total_bytes);
  out.set_free_bytes(usage.free_bytes);
  for (const std::string& folder : store_.registry().unreadable()) out.add_unreadable(folder);
  return out;
}

}  // namespace tensorstash::daemon
