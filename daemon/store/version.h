#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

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
class Version : public std::enable_shared_from_this<Version> {
 public:
  using IndexVisitor = std::function<void(uint64_t index)>;

  Version(Disk& disk, Path folder, Manifest manifest);

  /// Makes the folder, which is named as an unlisted one, and then lists it, so that it appears whole or not at all.
  /// The manifest's segments come from `base`. If it throws, retire the version.
  void create(const Version* base);

  const std::string& id() const { return id_; }
  Path folder() const;
  std::shared_ptr<const Manifest> manifest() const;
  uint64_t disk_bytes() const;
  /// For whoever may start a Fill.
  Attendance& attendance() { return attendance_; }
  /// When a cache was last opened. It is kept as the folder's time, so it outlasts the daemon.
  std::filesystem::file_time_type last_used() const { return last_used_; }
  void mark_used();

  /// Makes `manifest` durable, and current. All that it counts must have been synced. If it throws, either manifest
  /// may be on disk, so the new one is still current, but as a filling one.
  void save(Manifest manifest);
  /// Removes what the manifest does not count: torn tails, and files that were never listed.
  void trim();
  /// Makes the index of a filling version agree with the manifest, and opens it for writing. Tells `found` of each
  /// element that is there.
  File prepare_index(const IndexVisitor& found = {});

  /// The index, read-only and locked. Rebuilds it if it has the wrong size or, with `repair`, the wrong content.
  Fd lease(bool repair);
  OpenedSegment open_segment(uint32_t position) const;
  /// Whether each of the elements is there and durable.
  std::vector<bool> stored(std::span<const uint64_t> indices);
  /// The daemon's own mapping, which its socket readers share. It is a lease too.
  std::shared_ptr<MappedVersion> mapped(bool repair);
  /// Describes any damage that reading the elements would not show. A damaged index is rebuilt instead.
  std::vector<std::string> check_files();

  /// Takes the version out of the store for good, but leaves it readable. Needs no free space. May be repeated.
  void retire();
  /// Deletes a retired version's files unless someone has a lease. Returns whether they are gone.
  bool try_remove();

 private:
  /// Not open if there is no such file. Throws NotFound once the version has been removed.
  Fd open_file(const std::string& name) const;
  bool index_is_sound(const Manifest& manifest, bool check_content) const;
  File reset_index(const IndexVisitor& found);
  File rebuild_index(const Manifest& manifest, const IndexVisitor& found);
  /// Renames the folder, and makes that durable.
  void move_to(const Path& to);

  Disk& disk_;
  const std::string id_;
  Attendance attendance_;
  std::atomic<std::filesystem::file_time_type> last_used_;

  mutable std::mutex mutex_;
  Path folder_;
  std::shared_ptr<const Manifest> manifest_;
  std::weak_ptr<MappedVersion> mapped_;
  uint64_t mapped_length_ = 0;
  bool removed_ = false;

  /// Held while the index is checked, rebuilt or leased, and so while the folder is renamed or removed.
  std::mutex index_mutex_;
  bool retired_ = false;
  /// A filling version's index is never synced, so after a restart it may lack anything.
  bool index_prepared_ = false;
  /// Of the last rebuilt index, which differs from the manifest's where damage has cost records.
  std::optional<uint64_t> rebuilt_checksum_;
};

}  // namespace tensorstash::daemon
