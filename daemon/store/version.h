#pragma once

#include <fcntl.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "daemon/store/index_set.h"
#include "daemon/store/manifest_file.h"
#include "system/mapped_version.h"

namespace tensorstash::daemon {

/// Who has written a filling version since the daemon started.
struct Attendance {
  std::set<uint64_t> processes;
  /// Of writers that are open, or that ended in any way but a close.
  size_t unclosed = 0;
  std::chrono::steady_clock::time_point last_close;

  bool all_closed() const { return !processes.empty() && unclosed == 0; }
};

/// One version's folder: its manifest, index and segments. Thread-safe, but for one writer (a Fill) at a time.
///
/// A reader's lease is a shared lock on the index, held by its mapping. So it follows forks, ends with the process,
/// and outlives the daemon.
///
/// Its manifest and its sizes never wait for the disk. The locks are taken in the order in which they are declared.
class Version : public std::enable_shared_from_this<Version> {
 public:
  /// What an index holds.
  struct Census {
    IndexSet elements;
    /// How many of them are read from each segment.
    std::vector<uint64_t> by_segment;
  };
  using Time = std::filesystem::file_time_type;
  /// A lease of the daemon's own.
  using Hold = std::shared_ptr<const void>;

  Version(Disk& disk, Path folder, Manifest manifest);

  /// Makes the folder, which is named as an unlisted one, and then lists it, so that it appears whole or not at all.
  /// The manifest's segments come from `base`. If it throws, retire the version.
  void create(const Version* base);

  const std::string& id() const { return id_; }
  Path folder() const;
  std::shared_ptr<const Manifest> manifest() const;
  /// Of all its files, as the manifest counts them.
  uint64_t disk_bytes() const;
  /// What it takes of the disk: with what has not been committed, and without what a copy has not fetched.
  uint64_t occupied_bytes() const;
  void occupy(uint64_t bytes);
  void vacate(uint64_t bytes);
  /// For when nothing more is on its way: counts what the manifest says, or what a copy's files hold.
  void count_occupied();
  /// For whoever may start a Fill.
  Attendance& attendance() { return attendance_; }
  /// When a cache was last opened. It is kept as the folder's time, so it outlasts the daemon.
  Time last_used() const { return last_used_; }
  void mark_used();
  /// When someone who opened it by name last had it open. Asking every second or so keeps it true.
  Time last_active();
  void mark_active();

  Hold hold() const { return holds_; }
  bool is_open() const { return is_held() || is_leased(); }
  /// Whether it has not been removed. With a Hold taken first, it stays so.
  bool is_there();
  /// Whether another process has its files.
  bool is_leased() const;

  /// Makes `manifest` durable, and current. All that it counts must have been synced. If it throws, either manifest
  /// may be on disk, so the new one is still current, but as a filling one.
  void save(Manifest manifest);
  /// Saves a change to the current manifest. If it throws, the change holds until the daemon stops, or for good.
  void amend(const std::function<void(Manifest&)>& change);
  /// Removes what the manifest does not count: torn tails, and files that were never listed.
  void trim();
  /// Makes the index of a filling version agree with the manifest, and opens it for writing. Fills in an empty
  /// `census`, unless that is null.
  File prepare_index(Census* census = nullptr);

  /// The index, read-only and locked. Rebuilds it if it has the wrong size or, with `repair`, the wrong content.
  /// A partial copy's is given as it is.
  Fd lease(bool repair);
  OpenedSegment open_segment(uint32_t position) const;
  /// Whether each of the elements is there and durable.
  std::vector<bool> stored(std::span<const uint64_t> indices);
  /// Is told what `stored_order` is about to read, so that it can be fetched.
  struct BeforeReading {
    /// Once, with all the segments whose tables of contents are needed.
    std::function<void(std::span<const uint32_t>)> segments = [](auto) {};
    std::function<void(uint32_t)> contents = [](auto) {};
    std::function<void(std::span<const uint64_t>)> index_entries = [](auto) {};
  };
  /// The indices of the elements at some positions of the order in which they lie. `runs` are pairs of a first position
  /// and a count. It stops after `count_max`, or at a position past the end.
  std::vector<uint64_t> stored_order(std::span<const uint64_t> runs, uint64_t count_max,
                                     const BeforeReading& before) const;
  /// The daemon's own mapping, which its socket readers share. It is a Hold too.
  std::shared_ptr<MappedVersion> mapped(bool repair);
  /// Describes any damage that reading the elements would not show. A damaged index is rebuilt instead.
  /// Of a filling version, whose index comes and goes with its writers, it checks the durable elements too.
  std::vector<std::string> check_files();

  /// Takes the version out of the store for good, but leaves it readable. Needs no free space. May be repeated.
  void retire();
  /// Deletes a retired version's files unless someone has a lease. Returns whether they are gone.
  bool try_remove();

  /// Not open if there is no such file. Throws NotFound once the version has been removed.
  Fd open_file(const std::string& name, int flags = O_RDONLY) const;

 private:
  bool is_held() const { return holds_.use_count() > 1; }
  Fd open_index(bool repair);
  bool index_is_sound(const Manifest& manifest, bool check_content) const;
  File reset_index(Census* census);
  File rebuild_index(const Manifest& manifest, Census* census);
  /// Renames the folder, and makes that durable.
  void move_to(const Path& to);

  Disk& disk_;
  const std::string id_;
  Attendance attendance_;
  std::atomic<Time> last_used_;
  std::atomic<Time> last_active_;
  std::atomic<bool> may_be_active_ = true;
  const Hold holds_ = std::make_shared<char>();

  /// Held while the index is checked, rebuilt or leased, and so while the folder is renamed or removed.
  std::mutex index_mutex_;
  bool retired_ = false;
  /// A filling version's index is never synced, so after a restart it may lack anything.
  bool index_prepared_ = false;
  /// Of the last rebuilt index, which differs from the manifest's where damage has cost records.
  std::optional<uint64_t> rebuilt_checksum_;

  /// Held from reading the manifest to saving its successor, and while the folder is renamed.
  std::recursive_mutex save_mutex_;

  /// Held while a path in the folder is used.
  mutable std::mutex folder_mutex_;
  Path folder_;
  bool removed_ = false;

  /// The event loop takes it, as do others while they hold the locks of the whole store.
  mutable std::mutex mutex_;
  std::shared_ptr<const Manifest> manifest_;
  uint64_t disk_bytes_;
  uint64_t occupied_bytes_ = 0;
  std::weak_ptr<MappedVersion> mapped_;
  uint64_t mapped_length_ = 0;
};

}  // namespace tensorstash::daemon
