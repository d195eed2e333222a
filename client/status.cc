#include "client/status.h"

#include <algorithm>

#include "client/channel.h"

namespace tensorstash {
namespace {

template <typename Message>
std::optional<uint64_t> limit_of(const Message& message) {
  return message.has_limit_bytes() ? std::optional(message.limit_bytes()) : std::nullopt;
}

}  // namespace

uint64_t DaemonStatus::counter(std::string_view name) const {
  const auto found = std::ranges::find_if(counters, [&](const auto& counter) { return counter.first == name; });
  return found == counters.end() ? 0 : found->second;
}

std::optional<double> DaemonStatus::hit_rate() const {
  const auto hits = static_cast<double>(counter("cache_hits"));
  const double asked = hits + static_cast<double>(counter("cache_misses"));
  return asked > 0 ? std::optional(hits / asked) : std::nullopt;
}

DaemonStatus status_of(Channel& channel) {
  wire::Request request;
  request.mutable_status();
  const wire::Reply reply = channel.call(request);
  const wire::Status& sent = reply.status();
  DaemonStatus status{.version = sent.version(),
                      .pid = sent.pid(),
                      .data_folder = sent.data_folder(),
                      .remote = sent.remote(),
                      .uptime_seconds = sent.uptime_seconds(),
                      .connections = sent.connections(),
                      .datasets = sent.datasets(),
                      .disk_bytes = sent.disk_bytes(),
                      .free_bytes = sent.free_bytes(),
                      .unreadable = {sent.unreadable().begin(), sent.unreadable().end()},
                      .evictable_bytes = sent.evictable_bytes(),
                      .limit_bytes = limit_of(sent),
                      .reserve_bytes = sent.reserve_bytes(),
                      .raw_bytes = sent.raw_bytes(),
                      .stored_bytes = sent.stored_bytes(),
                      .step_seconds = sent.step_seconds(),
                      .read_rates = {sent.read_rates().begin(), sent.read_rates().end()},
                      .write_rates = {sent.write_rates().begin(), sent.write_rates().end()}};
  for (const auto& counter : sent.counters()) status.counters.emplace_back(counter.name(), counter.value());
  for (const auto& user : sent.users()) status.users.push_back({user.name(), user.disk_bytes(), limit_of(user)});
  for (const auto& client : sent.clients()) {
    status.clients.push_back({.user = client.user(),
                              .pid = client.pid(),
                              .host = client.host(),
                              .connections = client.connections(),
                              .seconds = client.seconds(),
                              .writing = {client.writing().begin(), client.writing().end()}});
  }
  return status;
}

}  // namespace tensorstash
