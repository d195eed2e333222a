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

  /// Unless something is kept or being written here under the name: makes, replaces or drops its read-through copy, so
  /// that it is what the remote has. A copy serves as it is while the remote is down.
  void refresh(const Name& name);
  /// Brings here what a writer is to find: a cache that another host has filled, or a dataset that it extends.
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
  uint64_t publish(Version& version, const Published& current, bool send_again);
  Moved pull(const Name& name, bool force);
  /// Gives the remote's version the sharing that the name has here, if it came from here or is copied here.
  void update_sharing(const Name& name);

  // In clean.cc.
  void remove(const Name& name);
  /// Returns how many bytes it freed.
  uint64_t clean(uint64_t age_seconds);

 private:
  std::optional<Published> read_if_changed(const Name& name, const std::shared_ptr<Version>& copy, bool is_optional);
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
