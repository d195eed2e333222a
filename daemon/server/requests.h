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

/// Answers one connection's requests, other than a writer's. Its methods may wait for the disk.
class Requests {
 public:
  Requests(Context& context, const Peer& peer) : context_(context), peer_(peer) {}

  Response answer(const wire::Request& request);
  /// The version to read over this connection, which keeps a lease on it from now on.
  std::shared_ptr<MappedVersion> lease(const std::string& id, bool repair);

 private:
  void status(wire::Reply::Status& out) const;
  Response open(const wire::Request::Open& request);
  Response open_segment(const wire::Request::OpenSegment& request) const;
  std::shared_ptr<Version> sealed_version(const std::string& id) const;
  void check_can_pass_descriptors() const;

  Context& context_;
  const Peer peer_;
  std::map<std::string, std::shared_ptr<MappedVersion>> leases_;
};

}  // namespace tensorstash::daemon
