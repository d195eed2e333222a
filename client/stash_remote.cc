// What a Stash does with the daemon's remote.

#include "client/channel.h"
#include "client/messages.h"
#include "client/stash.h"
#include "codec/names.h"

namespace tensorstash {
namespace {

/// On a connection of its own, whose end stops the work. If the daemon restarts, the request goes on where it stopped.
/// A new connection also brings this process's credentials as they are now.
wire::Reply watch(const Channel& shared, const wire::Request& request,
                  const std::function<void(uint64_t, uint64_t)>& progress = {}) {
  Channel channel(shared.endpoint());
  wire::Reply reply;
  const auto exchange = [&](Connection& connection) {
    if (progress) connection.on_moved = [&](const auto& moved) { progress(moved.bytes(), moved.total_bytes()); };
    reply = connection.call(request);
  };
  channel.repeatable(exchange, Channel::restart_time);
  return reply;
}

Synced transfer(const Channel& channel, wire::Request::Transfer* (wire::Request::*choose)(), const std::string& name,
                const SyncOptions& options) {
  check_name(name);
  wire::Request request;
  wire::Request::Transfer& transfer = *(request.*choose)();
  transfer.set_name(name);
  transfer.set_force(options.force);
  const wire::Reply reply = watch(channel, request, options.progress);
  return {info_from(reply.versions().at(0)), reply.bytes()};
}

}  // namespace

Synced Stash::push(const std::string& name, const SyncOptions& options) const {
  return transfer(*channel_, &wire::Request::mutable_push, name, options);
}

Synced Stash::pull(const std::string& name, const SyncOptions& options) const {
  return transfer(*channel_, &wire::Request::mutable_pull, name, options);
}

std::vector<DatasetInfo> Stash::list_remote() const {
  wire::Request request;
  request.mutable_list_remote();
  return infos_from(watch(*channel_, request));
}

void Stash::remove_remote(const std::string& name) const {
  check_name(name);
  wire::Request request;
  request.set_remove_remote(name);
  Channel(channel_->endpoint()).call_once(request);
}

uint64_t Stash::clean_remote(std::chrono::seconds age) const {
  wire::Request request;
  request.set_clean_remote(static_cast<uint64_t>(std::max<int64_t>(age.count(), 0)));
  return watch(*channel_, request).bytes();
}

void Stash::await_parts(const std::string& name, const std::string& build_key, const HostPart& part,
                        const std::function<void(uint64_t, uint64_t)>& progress) const {
  check_name(name);
  wire::Request request;
  request.mutable_await_parts()->set_name(name);
  request.mutable_await_parts()->set_build_key(build_key);
  put_part(part, *request.mutable_await_parts()->mutable_part());
  watch(*channel_, request, progress);
}

}  // namespace tensorstash
