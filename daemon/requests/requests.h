#pragma once

#include <map>

#include "daemon/requests/describe.h"
#include "daemon/requests/read_stream.h"
#include "daemon/requests/services.h"

namespace tensorstash::daemon {

class Remote;
class SharedFill;
struct Watch;

struct Response {
  wire::Reply reply;
  /// To pass along with the reply, if open.
  Fd descriptor;
};

/// What a request that is under way may do with its connection, from its own thread.
struct Line {
  std::function<bool()> has_hung_up;
  /// Sends a reply that is not the last. Returns whether it could.
  std::function<bool(const wire::Reply&)> send;
};

/// Answers one connection's requests, one at a time. Its methods may wait for the disk, except where noted.
class Requests {
 public:
  /// Takes the first request. Throws unless it is a Hello of this protocol from a peer who may connect.
  Requests(const Services& services, const Peer& peer, const wire::Request& hello, Line line);
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  ~Requests();

  // These never wait.

  /// Call it as soon as a request starts to arrive.
  void note_arrival() { arrived_ = Instant::clock::now(); }
  /// If so, answer it on a thread that local work does not need.
  bool may_wait_for_remote(const wire::Request& request) const;
  const Caller& caller() const { return caller_; }
  void report(const wire::Report& report) const { services_.monitor.report(caller_, report); }
  /// As `error_reply`, and counts a refusal.
  wire::Reply refuse(const std::exception_ptr& failure) const;

  Response answer(const wire::Request& request);
  /// The connection keeps a lease on the version from now on. `request` must outlive the stream.
  ReadStream read(const wire::Request::Read& request);

  // In writing.cc.
  std::shared_ptr<Store::Writer> open_writer(const wire::Request::OpenWriter& request, wire::Reply& reply);
  /// Answers a request on a writer's connection, whose frames have all been appended.
  wire::Reply answer_writer(Store::Writer& writer, const wire::Request& request);

 private:
  void info(const std::string& name, bool asks_remote, wire::Reply& reply);
  void share(const wire::Request::Share& request);
  void list_tokens(wire::Reply& reply) const;

  // In reading.cc.
  std::shared_ptr<Version> version_with(const std::string& id) const;
  std::shared_ptr<Version> sealed_version(const std::string& id) const;
  Response open(const wire::Request::Open& request);
  Response lease(const std::shared_ptr<Version>& version, const wire::Request::Open& request);
  Response open_segment(const wire::Request::OpenSegment& request);
  void progress(const wire::Request::Progress& request, wire::Reply& reply);
  void prefetch(const wire::Request::Prefetch& request);
  void stored_order(const wire::Request::StoredOrder& request, wire::Reply& reply);
  void check_can_pass_descriptors() const;

  // In remote_requests.cc.
  std::string remote_url() const;
  /// With `shows`, the client is told how far the work has come.
  Watch watch(bool shows) const;
  /// Throws InvalidArgument if there is none.
  Remote remote(bool shows = false) const;
  /// Brings what a name means up to date with the remote, if there is one.
  void refresh(const std::string& name) const;
  void answer_remote(const wire::Request& request, wire::Reply& reply);
  void end_shared_fill();

  const Services& services_;
  Store& store_;
  const Line line_;
  const bool is_local_;
  const Caller caller_;
  const std::unique_ptr<Monitor::Client> presence_;
  std::map<std::string, std::shared_ptr<MappedVersion>> leases_;
  /// If the client has chosen one.
  std::string remote_url_;
  std::shared_ptr<SharedFill> shared_fill_;
  Instant arrived_;
  bool took_turns_ = false;
};

}  // namespace tensorstash::daemon
