#pragma once

#include <string>

#include "daemon/access/caller.h"

namespace tensorstash::daemon {

/// Each user has names of their own.
struct Name {
  std::string text;
  Owner owner = own_user;

  auto operator<=>(const Name&) const = default;
};

/// What a sealed and a filling version are kept under. Those of one name sort together.
struct Place {
  Name name;
  /// Empty for a kept dataset.
  std::string cache_key;

  auto operator<=>(const Place&) const = default;
};

inline Name published_name(const disk::Manifest& manifest) { return {manifest.name(), owner_of(manifest)}; }
/// Where a pull stages a version. No client can give such a name.
inline Name staging_name(const Name& name) { return {name.text + '\n', name.owner}; }
inline Name name_of(const disk::Manifest& manifest) {
  return manifest.copy().staged() ? staging_name(published_name(manifest)) : published_name(manifest);
}
inline Place place_of(const disk::Manifest& manifest) { return {name_of(manifest), manifest.cache_key()}; }

}  // namespace tensorstash::daemon
