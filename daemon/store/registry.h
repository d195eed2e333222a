#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/store/name.h"
#include "daemon/store/version.h"

namespace tensorstash::daemon {

/// Which versions exist, by name and by id. Thread-safe, and look-ups never wait for the disk.
/// Changes to one name must come one at a time.
class Registry {
 public:
  struct Versions {
    std::shared_ptr<Version> sealed;
    std::shared_ptr<Version> filling;
  };

  /// Loads the versions in `folder`, and finishes or undoes whatever a crash interrupted.
  Registry(Disk& disk, Path folder);

  Versions find(const Place& place) const;
  /// Every version that has this name: the kept dataset's, or else those of its caches.
  std::vector<std::shared_ptr<Version>> named(const Name& name) const;
  std::vector<std::shared_ptr<Version>> caches(const Name& name) const;
  /// What a bare name means to a reader: the kept dataset, or else the cache that was opened last.
  Versions find_named(const Name& name) const;
  /// Newest first, and retired versions too, while they last. Only what came from a remote can share an id.
  std::vector<std::shared_ptr<Version>> with_id(const std::string& id) const;
  /// In order of name.
  std::vector<std::shared_ptr<Version>> all() const;
  /// The retired ones that still have files.
  std::vector<std::shared_ptr<Version>> leaving() const;
  /// Both of those.
  std::vector<std::shared_ptr<Version>> on_disk() const;
  /// Folders whose manifests are both damaged.
  const std::vector<std::string>& unreadable() const { return unreadable_; }
  /// Throws NotFound with what is known about `name`.
  [[noreturn]] void fail_missing(const std::string& name) const;

  /// Makes sure that what was loaded is durable, which a daemon that was killed may not have seen to. Call it before
  /// any change. It does nothing once it has succeeded, which is normally at start-up.
  void settle();
  /// Starts the filling version of a name that has none, or with a sealed manifest replaces both of its versions.
  std::shared_ptr<Version> start(Manifest manifest, const Version* base);
  /// Makes a filling version that has been sealed the one that readers get, and retires the one before it.
  void promote(const std::shared_ptr<Version>& version);
  void retire(const std::shared_ptr<Version>& version);
  /// Retires older versions of `name` that the disk refused to retire earlier. They must go before the newest does,
  /// or a restart would bring them back.
  void retire_leaving(const Name& name) const;

  /// Deletes the retired versions that nobody reads any more. Returns how many are left.
  size_t sweep();

 private:
  void load(const Path& path);
  void adopt(const std::shared_ptr<Version>& version);
  /// Takes a version from under its name, and removes it now or in a later sweep.
  void discard(const std::shared_ptr<Version>& version);
  void try_remove(const std::shared_ptr<Version>& version);

  Disk& disk_;
  const Path folder_;
  std::vector<std::string> unreadable_;

  mutable std::mutex mutex_;
  std::map<Place, Versions> by_place_;
  std::multimap<std::string, std::shared_ptr<Version>> by_id_;
  /// Versions that have no name any more, but still have files. The disk may yet have to retire them.
  std::vector<std::shared_ptr<Version>> leaving_;
  uint64_t last_sequence_ = 0;

  std::mutex settle_mutex_;
  bool settled_ = false;
};

}  // namespace tensorstash::daemon
