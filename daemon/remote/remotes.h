#pragma once

#include "daemon/remote/copy.h"

namespace tensorstash::daemon {

/// What all connections share of the buckets and folders that the daemon uses. Thread-safe.
class Remotes {
 public:
  /// One at a time moves a name to or from the remote, so that ranks which all ask for that do it once.
  class Turn {
   public:
    Turn(Remotes& remotes, Name name, const Watch& watch);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    bool try_take();

    Remotes& remotes_;
    const Name name_;
  };

  /// `url` is the daemon's own remote, or empty. Make it after any fork, and destroy it before the store.
  Remotes(Disk& disk, Store& store, const Path& folder, const std::string& url);
  ~Remotes();
  /// Throws InvalidArgument.
  static void check_url(const std::string& url);

  Disk& disk() const { return disk_; }
  Store& store() const { return store_; }
  const Path& folder() const { return folder_; }

  /// Empty if there is none.
  std::string default_url() const;
  /// Reaches a remote with a client's AWS_* variables from now on, and returns its URL in the usual form. A daemon that
  /// was started with a remote keeps that, and its own credentials for it. A client with no variables changes none.
  std::string use(const std::string& given, std::vector<std::string> variables);
  std::shared_ptr<ObjectStore> objects(const std::string& url);
  Location locate(const std::string& url, const Name& name) { return {objects(url), url, name}; }

  /// So that opening local copies does not wait each time for a remote that is down.
  void note_down(const std::string& url);
  bool was_just_down(const std::string& url);

  /// Destroys, on another thread, something that waits for the remote when it ends.
  void dispose(std::shared_ptr<void> thing);

  /// Null unless the version is a read-through copy.
  std::shared_ptr<Copy> copy_of(const std::shared_ptr<Version>& version);

  /// The id of the version that this host last pushed to a location or pulled from it, if any.
  std::string synced(const Location& location) const;
  void set_synced(const Location& location, const std::string& id);

 private:
  struct Known {
    std::shared_ptr<ObjectStore> objects;
    std::vector<std::string> variables;
    std::chrono::steady_clock::time_point down_until;
  };

  Path synced_path(const Location& location) const;

  Disk& disk_;
  Store& store_;
  const Path folder_;
  const std::string own_url_;

  /// The event loop takes it, so nothing may wait while holding it.
  mutable std::mutex mutex_;
  std::set<Name> moving_;
  std::string default_url_;
  std::map<std::string, Known> known_;
  std::mutex copies_mutex_;
  std::map<const Version*, std::shared_ptr<Copy>> copies_;
  std::mutex synced_mutex_;
  std::atomic<bool> stopping_ = false;
  /// Last, so that it has finished before anything that its tasks use is destroyed.
  Workers fetchers_{256};
};

}  // namespace tensorstash::daemon
