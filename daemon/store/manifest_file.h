#pragma once

#include <algorithm>
#include <optional>

#include "codec/manifest.pb.h"
#include "daemon/store/disk.h"

namespace tensorstash::daemon {

using Manifest = disk::Manifest;

/// Replaces both copies in `folder`, each atomically, and returns once they are durable.
void save_manifest(Disk& disk, const Path& folder, const Manifest& manifest);

struct LoadedManifest {
  /// The newer of the sound copies.
  std::optional<Manifest> manifest;
  bool copies_agree = false;
};

/// Throws Unimplemented for a newer format.
LoadedManifest load_manifest(const Path& folder);

/// Gives nothing for a file that is damaged or that makes no sense.
std::optional<Manifest> parse_manifest(Bytes file);

/// How many entries the version's index has.
inline uint64_t index_length(const Manifest& manifest) {
  return manifest.has_expected_length() ? manifest.expected_length() : manifest.length();
}

/// Of all the version's files.
uint64_t disk_bytes_of(const Manifest& manifest);

/// Whether the daemon may delete it to make room.
inline bool is_evictable(const Manifest& manifest) { return !manifest.cache_key().empty() || manifest.has_copy(); }
/// Whether some of its bytes may be only in the remote.
inline bool is_partial_copy(const Manifest& manifest) { return manifest.has_copy() && !manifest.copy().whole(); }

inline uint32_t check_percent_of(const Manifest& manifest) {
  return manifest.has_check_percent() ? manifest.check_percent() : 100;
}

inline bool is_closed(const Manifest::Segment& segment) { return segment.size() != 0; }
/// How long the segment's file is, without any tail that is not yet durable.
inline uint64_t size_on_disk(const Manifest::Segment& segment) {
  return std::max(segment.size(), segment.records_end());
}

}  // namespace tensorstash::daemon
