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
  /// Starts the label of a host's marker while it waits for the other parts of a build.
  static constexpr std::string_view waiting_label = "wait-";

  /// Null unless the writer says that it is such a one, or goes on with a fill that is.
  static std::unique_ptr<SharedFill> of(Remote& remote, const Request& request);
  /// Waits until the build, of which this host has sent a part, is in the remote and has its name on this host.
  static void await(const Remote& remote, const Name& name, const std::string& build_key,
                    const wire::Request::Part& part);
  SharedFill(const Remote& remote, const Name& name, Goal goal, wire::Request::Part part,
             const std::string& label = {});

  std::shared_ptr<Store::Writer> open(Request request, std::function<bool()> has_hung_up, Instant arrived);
  /// Whether an earlier run has left this host's part of a build in the remote.
  bool is_made() const { return is_made_; }
  /// As Store::missing_runs, without what other hosts have uploaded.
  std::vector<uint64_t> missing_runs(Store::Writer& writer);
  void close(Store::Writer& writer);

 private:
  const Location& location() const { return parts_.location(); }
  uint32_t seat() const { return part_.count() > 0 ? part_.number() + 1 : 0; }
  bool is_own(const PartName& part) const;
  bool is_finished(const Request& request) const;
  std::shared_ptr<Store::Writer> open_finished(const Request& request, std::function<bool()> has_hung_up);
  std::optional<PartNote> last_closed() const;
  bool take_back(std::vector<PartName>& names, const std::optional<PartNote>& last, int64_t started);
  void remove_earlier_runs(std::vector<PartName>& names);
  void publish_whole(Version& version);
  void send_part(Version& version, PartNote note);
  void join_if_complete();
  void await_others();
  void check_others_agree();
  [[noreturn]] void fail_overtaken() const;

  Remote remote_;
  Store& store_;
  const Watch& watch_;
  const Name name_;
  const wire::Request::Part part_;
  /// Hashes. With another number of hosts, it is another job.
  const uint64_t job_;
  const uint64_t host_;
  std::unique_ptr<Marker> marker_;
  /// No earlier than the first marker's `now`.
  const Instant marked_ = Instant::clock::now();
  /// What the remote had when this was made.
  const Published before_;
  const Parts parts_;
  bool is_made_ = false;
};

}  // namespace tensorstash::daemon
