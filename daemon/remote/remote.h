#pragma once

#include "daemon/remote/remotes.h"

namespace tensorstash::daemon {

/// What one caller does with one remote. Its methods wait for that, and check the caller's access.
class Remote {
 public:
  struct Moved {
    std::shared_ptr<Version> version;
    uint64_t bytes = 0;
  };

  Remote(Remotes& remotes, std::string url, const Caller& caller, Watch watch)
      : remotes_(remotes), store_(remotes.store()), url_(std::move(url)), caller_(caller), watch_(std::move(watch)) {}

  Remotes& remotes() const { return remotes_; }
  const Caller& caller() const { return caller_; }
  const Watch& watch() const { return watch_; }
  Location locate(const Name& name) const { return remotes_.locate(url_, name); }

  /// Runs `ask`, with less patience than a transfer has. If the look `is_optional`, it returns false when the remote is
  /// down, and does not wait to find that out again.
  bool look(bool is_optional, const std::function<void(const Watch&)>& ask);
  /// Unless something is kept or being written here under the name: makes, replaces or drops its read-through copy, so
  /// that it is what the remote has. A host's part goes once its fill is over. Unless it is to `insist`, what is here
  /// serves as it is while the remote is down, but not beside a closed part.
  void refresh(const Name& name, bool insist = false);
  /// Makes a finished build in the remote this host's, unless that would replace what a writer has stored here.
  void adopt_build(const Manifest& manifest);
  /// Brings here what a writer is to find: a cache or a build that others have made, or a dataset that it extends.
  void prepare_for(const wire::Request::OpenWriter& request);
  /// What the remote has under a name that has nothing here, if the caller may read it.
  std::optional<Manifest> look_up(const Name& name);
  /// Makes a version in the remote this host's, as a read-through copy, in place of whatever its name has.
  std::shared_ptr<Version> install(const Manifest& manifest,
                                   const std::function<bool(const Registry::Versions&, bool has_writer)>& may_replace);
  std::vector<Manifest> list();

  // In push_pull.cc.
  Moved push(const Name& name, bool force);
  /// Publishes a sealed version in place of `current`. Throws AlreadyExists if another host gets there first.
  uint64_t publish(Version& version, Published current, bool force);
  Moved pull(const Name& name, bool force);
  /// Makes a change to a name's sharing in the remote too, if the dataset came from here or is copied here.
  void update_sharing(const Name& name, const Manifest::Grant& grant, bool revoke);
  /// Deletes what an unfinished pull has left.
  static void drop_staged(Store& store, const Name& name);

  // In clean.cc.
  void remove(const Name& name);
  /// Returns how many bytes it freed.
  uint64_t clean(uint64_t age_seconds);

 private:
  std::optional<Published> read_if_changed(const Name& name, const std::shared_ptr<Version>& copy, bool is_optional);
  std::optional<Published> read_if_usable(const Name& name, const std::shared_ptr<Version>& copy);
  bool end_part(const std::shared_ptr<Version>& part, bool is_optional);
  void share_copies(const Manifest& published);
  void refresh_cache(const Place& place);
  void drop(const std::shared_ptr<Version>& copy);
  [[noreturn]] void fail_missing(const Name& name) const;

  Remotes& remotes_;
  Store& store_;
  const std::string url_;
  const Caller& caller_;
  const Watch watch_;
};

}  // namespace tensorstash::daemon
