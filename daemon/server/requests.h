#pragma once

#include <exception>
#include <map>

#include "daemon/server/context.h"

namespace tensorstash::daemon {

struct Response {
  wire::Reply reply;
  /// To pass along with the reply, if open.
  Fd descriptor;
};

/// Who is at the other end of a connection.
struct Peer {
  /// Known on a Unix socket, and unset over TCP.
  std::optional<uid_t> user;
};

/// Answers the first request. Throws unless it is a Hello of this protocol from a peer who may connect.
wire::Reply greet(const Context& context, const Peer& peer, const wire::Request& request);

wire::Reply error_reply(const std::exception_ptr& failure);

wire::Reply writer_opened(const Store::Writer& writer);
/// Answers a request on a writer's connection, whose frames have all been appended. May wait for the disk.
wire::Reply writer_reply(Store& store, Store::Writer& writer, const wire::Request& request);

/// Answers one connection's requests, other than a writer's. Its methods may wait for the disk.
class Requests {
 public:
  Requests(Context& context, const Peer& peer) : context_(context), peer_(peer) {}
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  ~Requests();

  Response answer(const wire::Request& request);
  /// The version to read over this connection, which keeps a lease on it from now on.
  std::shared_ptr<MappedVersion> lease(const std::string& id, bool repair);

 private:
  void status(wire::Reply::Status& out) const;
  Response open(const wire::Request::Open& request);
  Response open_segment(const wire::Request::OpenSegment& request) const;
  void progress(const wire::Request::Progress& request, wire::Reply& reply) const;
  std::shared_ptr<Version> sealed_version(const std::string& id) const;
  void check_can_pass_descriptors() const;

  Context& context_;
  const Peer peer_;
  std::map<std::string, std::shared_ptr<MappedVersion>> leases_;
  bool took_turns_ = false;
};

}  // namespace tensorstash::daemon
