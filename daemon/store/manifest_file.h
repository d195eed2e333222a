#pragma once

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

/// What a sealed and a filling version are kept under: the name, and for a cache its key too. Those of one name sort
/// together, since names hold no control characters.
inline std::string place_of(const std::string& name, const std::string& cache_key) {
  return cache_key.empty() ? name : name + '\0' + cache_key;
}
inline std::string place_of(const Manifest& manifest) { return place_of(manifest.name(), manifest.cache_key()); }

inline uint32_t check_percent_of(const Manifest& manifest) {
  return manifest.has_check_percent() ? manifest.check_percent() : 100;
}

inline bool is_closed(const Manifest::Segment& segment) { return segment.size() != 0; }

}  // namespace tensorstash::daemon
