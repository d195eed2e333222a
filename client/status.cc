#include "client/status.h"

#include "client/channel.h"

namespace tensorstash {

DaemonStatus status_of(Channel& channel) {
  wire::Request request;
  request.mutable_status();
  const wire::Status status = channel.call(request).status();
  return {status.version(),        status.pid(),
          status.data_folder(),    status.remote(),
          status.uptime_seconds(), status.connections(),
          status.datasets(),       status.disk_bytes(),
          status.free_bytes(),     {status.unreadable().begin(), status.unreadable().end()}};
}

}  // namespace tensorstash
