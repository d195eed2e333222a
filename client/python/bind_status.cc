#include "client/python/bindings.h"

namespace tensorstash::python {
namespace {

template <typename Number>
nb::object or_none(const std::optional<Number>& number) {
  return number ? nb::cast(*number) : nb::none();
}

template <typename Item, typename Convert>
nb::object list_of(const std::vector<Item>& items, Convert convert) {
  return make_list(items.size(), [&](size_t i) { return convert(items[i]); });
}

nb::dict user_as_dict(const DaemonStatus::User& user) {
  nb::dict result;
  result["name"] = make_path(user.name);
  result["disk_bytes"] = user.disk_bytes;
  result["limit_bytes"] = or_none(user.limit_bytes);
  return result;
}

nb::dict client_as_dict(const DaemonStatus::Client& client) {
  nb::dict result;
  result["user"] = make_path(client.user);
  result["pid"] = client.pid == 0 ? nb::none() : nb::cast(client.pid);
  result["host"] = client.host.empty() ? nb::none() : make_path(client.host);
  result["connections"] = client.connections;
  result["seconds"] = client.seconds;
  result["writing"] = list_of(client.writing, make_path);
  return result;
}

}  // namespace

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
  result["raw_bytes"] = status.raw_bytes;
  result["stored_bytes"] = status.stored_bytes;
  result["disk_bytes"] = status.disk_bytes;
  result["evictable_bytes"] = status.evictable_bytes;
  result["limit_bytes"] = or_none(status.limit_bytes);
  result["free_bytes"] = status.free_bytes;
  result["reserve_bytes"] = status.reserve_bytes;
  nb::dict counters;
  for (const auto& [name, value] : status.counters) counters[make_str(name)] = value;
  result["counters"] = counters;
  result["hit_rate"] = or_none(status.hit_rate());
  result["step_seconds"] = status.step_seconds;
  const auto number = [](uint64_t rate) { return nb::cast(rate); };
  result["read_rates"] = list_of(status.read_rates, number);
  result["write_rates"] = list_of(status.write_rates, number);
  result["users"] = list_of(status.users, user_as_dict);
  result["clients"] = list_of(status.clients, client_as_dict);
  result["unreadable"] = list_of(status.unreadable, make_path);
  return result;
}

}  // namespace tensorstash::python
