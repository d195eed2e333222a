#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "codec/protocol.pb.h"
#include "daemon/store/fill.h"
#include "daemon/store/registry.h"
#include "daemon/store/space.h"
#include "daemon/store/turns.h"

namespace tensorstash::daemon {

/// The datasets in a data folder, and the rules for who may use them when. Thread-safe. Its methods wait for the disk,
/// and for other changes to the same name. Those that take a Caller throw PermissionDenied.
class Store {
  struct Slot;

 public:
  /// One open writer. Pass it to `close` or `abandon` in the end.
  class Writer {
   public:
    /// How many elements were there when it opened.
    uint64_t first_index() const { return first_index_; }
    const std::shared_ptr<Version>& version() const { return version_; }
    /// What its elements must pass: its own checks, or else those that the version had.
    const std::string& checks() const { return checks_; }
    uint32_t check_percent() const { return check_percent_; }

   private:
    friend class Store;
    Caller caller_;
    std::shared_ptr<Slot> slot_;
    std::shared_ptr<Version> version_;
    /// Keeps a cache in use from its opening until it is read.
    Version::Hold hold_;
    Fill::WriterId id_ = 0;
    uint64_t first_index_ = 0;
    std::string checks_;
    uint32_t check_percent_ = 100;
    bool all_or_nothing_ = false;
    std::function<bool()> has_hung_up_;
    /// Why it may not go on.
    std::exception_ptr shut_out_;
    /// Otherwise it was shut out, has left, or other writers have completed its version.
    bool attached_ = false;
  };

  /// The caller holds the folder's FolderLock.
  Store(Disk& disk, const Path& folder);

  Registry& registry() { return registry_; }
  Turns& turns() { return turns_; }
  Space& space() { return space_; }
  Counters& counters() { return counters_; }

  // In sharing.cc.
  Name name_for(const Caller& caller, const std::string& text) const;
  /// Throws unless the caller has that access to the name, whether or not it holds anything.
  void check_access(const Caller& caller, const Name& name, Access needed) const;
  /// As Registry::find_named, and empty if there is none.
  Registry::Versions find(const Caller& caller, const std::string& name) const;
  /// Throws NotFound.
  std::shared_ptr<Version> version(const Caller& caller, const std::string& id) const;
  /// The sealed and filling versions that the caller may read, by name: of its subject alone if that is someone else.
  std::vector<std::shared_ptr<Version>> list(const Caller& caller) const;
  /// Sets what a user, a group or everyone may do with a name, until it is deleted. With `revoke`, that is nothing.
  void share(const Caller& caller, const std::string& text, const Manifest::Grant& grant, bool revoke);

  /// `has_hung_up` lets a new writer take over at once from one that died, whose last frames are still being read.
  std::shared_ptr<Writer> open_writer(const Caller& caller, const wire::Request::OpenWriter& request,
                                      std::function<bool()> has_hung_up, Instant arrived = Instant::clock::now());
  /// If one of these fails on the disk, the version falls back to its last commit and all its writers are shut out.
  void append(Writer& writer, Frame& frame);
  void flush(Writer& writer, std::optional<uint64_t> checkpoint = {});
  void close(Writer& writer);
  /// Closes a build that has made one host's part, which stays filling.
  void close_part(Writer& writer);
  void abandon(Writer& writer);
  std::vector<uint64_t> missing_runs(Writer& writer);
  void claim(Writer& writer, const wire::Request::Claim& request, wire::Reply& reply);

  struct Progress {
    std::shared_ptr<Version> version;
    /// If not, nothing is added after this call unless a new writer opens.
    bool writing = false;
  };
  /// Throws NotFound for a version that was deleted or replaced before it was sealed.
  Progress progress(const Caller& caller, const wire::Request::Progress& request);

  /// Removes the kept dataset, or else every cache, of that name.
  void remove(const Caller& caller, const std::string& text);
  /// Commits what writers have appended, evicts what is due, and deletes what has been released. Call it every second.
  /// Returns how many deleted versions are still open.
  size_t keep_house();
  void sync();

  /// Runs `change` on what a place holds, while nobody else can change that name. It returns whether it has replaced
  /// the filling version, whose writers are then shut out.
  void with_place(const Place& place, const std::function<bool(const Registry::Versions&, bool has_writer)>& change);
  /// `trim` is offered each read-through copy that is to make room, before it is evicted whole.
  void set_copy_trimmer(Space::Evictor trim) { trim_copy_ = std::move(trim); }

 private:
  /// What a new writer gets.
  struct Choice {
    /// To fill, or a sealed one if there is nothing to do. If there is none, a version is to be started.
    std::shared_ptr<Version> version;
    bool extends = false;
  };

  /// What is going on under one name, or one name and cache key. It exists while anyone holds it.
  /// A name's own slot is locked before those of its caches.
  struct Slot {
    bool has_live_writer() const;

    const std::string& name() const { return place.name.text; }

    Place place;
    std::mutex mutex;
    /// Set while there are writers.
    std::unique_ptr<Fill> fill;
    std::vector<std::shared_ptr<Writer>> writers;
  };

  std::shared_ptr<Slot> slot_for(const Place& place);

  // In eviction.cc.
  uint64_t evict(const std::shared_ptr<Version>& version, uint64_t bytes);

  // In sharing.cc.
  Access access_to(const Caller& caller, const Name& name) const;
  void change_grants(Slot& slot, const std::shared_ptr<Version>& version, const Manifest::Grant& grant, bool revoke);
  /// Shuts out the writers that may no longer write, so that their claims and their hold on the name end.
  void expel_unwelcome(Slot& slot);

  // In admission.cc.
  static void check_request(const wire::Request::OpenWriter& request);
  static void check_joinable(Slot& slot, const wire::Request::OpenWriter& request);
  static void apply_settings(const wire::Request::OpenWriter& request, Manifest& manifest);
  Choice choose_version(const Caller& caller, Slot& slot, const wire::Request::OpenWriter& request, Instant arrived);
  Choice choose_plain(Slot& slot, const wire::Request::OpenWriter& request, Instant arrived);
  Choice choose_cache(Slot& slot, const wire::Request::OpenWriter& request);
  Choice choose_build(Slot& slot, const wire::Request::OpenWriter& request, Instant arrived);
  std::shared_ptr<Version> start_version(Slot& slot, const wire::Request::OpenWriter& request, bool extend);
  void attach(const std::shared_ptr<Writer>& writer, const wire::Request::OpenWriter& request);

  /// Returns whether the writer is attached, and so whether `action` was run.
  bool with_fill(Writer& writer, const std::function<void(Slot&)>& action);
  void guarded(Slot& slot, const std::function<void()>& action);
  void commit(Slot& slot);
  void seal(Slot& slot);
  void leave(Slot& slot, Writer& writer);
  void shut_out(Slot& slot, Writer& writer, const std::exception_ptr& reason);
  void take_over(Slot& slot);
  void fall_back(Slot& slot, const std::exception_ptr& reason);
  /// Retires both versions, and shuts out their writers.
  void discard(Slot& slot, const char* why);
  static void end_fill(Slot& slot, const std::exception_ptr& reason);

  Disk& disk_;
  Registry registry_;
  Turns turns_;
  Counters counters_;
  Space space_;
  Space::Evictor trim_copy_;

  std::mutex mutex_;
  std::map<Place, std::weak_ptr<Slot>> slots_;
  std::atomic<Fill::WriterId> last_writer_ = 0;
};

}  // namespace tensorstash::daemon
