#pragma once

#include "daemon/remote/marker.h"
#include "daemon/remote/parts.h"
#include "daemon/remote/remote.h"

namespace tensorstash::daemon {

/// A writer whose dataset other hosts fill too. What it stores stays a filling version here, and goes to the remote as
/// a part when it closes. The host that finds all parts there joins them, and publishes the dataset.
class SharedFill {
 public:
  using Request = wire::Request::OpenWriter;

  /// Null unless the writer says that it is such a one, or joins a fill that is.
  static std::unique_ptr<SharedFill> of(const Remote& remote, const Request& request);
  SharedFill(const Remote& remote, const Name& name, Parts parts, wire::Request::Part part);

  std::shared_ptr<Store::Writer> open(Request request, std::function<bool()> has_hung_up);
  /// Whether an earlier run has left this host's part of a build in the remote.
  bool is_made() const { return is_made_; }
  /// As Store::missing_runs, without what other hosts have uploaded.
  std::vector<uint64_t> missing_runs(Store::Writer& writer);
  void close(Store::Writer& writer);

  /// Until the build is in the remote and has its name on this host.
  void await(const std::string& build_key);

 private:
  uint64_t slot_of(const Version& version) const;
  void join_if_complete();

  Remote remote_;
  Store& store_;
  const Watch& watch_;
  const Name name_;
  const Parts parts_;
  const wire::Request::Part part_;
  const uint64_t job_;
  const uint64_t host_;
  std::unique_ptr<Marker> marker_;
  bool is_made_ = false;
};

}  // namespace tensorstash::daemon
