#include "client/python/bindings.h"

namespace tensorstash::python {

nb::dict status_as_dict(StashHandle& self) {
  const DaemonStatus status = without_gil([&] { return self.stash->status(); });
  nb::dict result;
  result["version"] = make_str(status.version);
  result["pid"] = status.pid;
  result["data_folder"] = make_path(status.data_folder);
  result["remote"] = status.remote.empty() ? nb::none() : make_path(status.remote);
  result["uptime_seconds"] = status.uptime_seconds;
  result["connections"] = status.connections;
  result["datasets"] = status.datasets;
  result["disk_bytes"] = status.disk_bytes;
  result["free_bytes"] = status.free_bytes;
  result["unreadable"] = make_list(status.unreadable.size(), [&](size_t i) { return make_path(status.unreadable[i]); });
  return result;
}

}  // namespace tensorstash::python
