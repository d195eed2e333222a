#pragma once

#include <map>
#include <optional>

#include "daemon/backup/snapshot.h"
#include "daemon/store/folder_lock.h"
#include "daemon/store/name.h"

namespace tensorstash::daemon {

/// The folder that a backup goes to. It is a sound store after each step, and no daemon can serve it meanwhile.
class Destination {
 public:
  /// Makes it if it is missing. Throws unless it is empty, or holds only what backups of `source` have put there.
  Destination(Path source, Path folder);

  /// Sets or removes a small file that belongs to no version.
  void put(const Path& relative, const std::optional<std::string>& content);
  /// Records that these are a backup's own. Call it before `copy`.
  void announce(const std::vector<HeldVersion>& versions);
  /// Copies what is not here yet. Throws DataLoss if a segment of the source is missing or cut short.
  void copy(const HeldVersion& version);
  void remove_all_but(const std::set<std::string>& folder_names, const std::set<Name>& names);

  uint64_t copied_bytes() const { return copied_bytes_; }

 private:
  /// A segment's file never changes up to a length that was durable, so these tell its content.
  struct SegmentKey {
    Owner owner;
    uint64_t id;
    uint64_t bytes;
    auto operator<=>(const SegmentKey&) const = default;
  };

  static SegmentKey key_of(const Manifest& manifest, const Manifest::Segment& segment);
  void claim_folder();
  void save_record();
  void remember(const std::string& folder_name, Manifest manifest);
  void copy_segment(const HeldVersion& version, const Manifest::Segment& segment, const Path& folder);
  void copy_file(const Fd& from, uint64_t bytes, const Path& to);
  Path versions_folder() const;

  Disk disk_;
  const Path source_;
  const Path folder_;
  /// The source's `format` file. Its id tells that store from others, and from one made later at the same path.
  const std::string format_;
  const std::string identity_;
  std::optional<FolderLock> lock_;
  /// The versions that backups have put here, or were about to.
  std::set<std::string> announced_;
  /// By folder.
  std::map<std::string, Manifest> manifests_;
  std::map<SegmentKey, Path> segments_;
  uint64_t copied_bytes_ = 0;
};

}  // namespace tensorstash::daemon
