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

inline Name name_of(const disk::Manifest& manifest) { return {manifest.name(), owner_of(manifest)}; }
inline Place place_of(const disk::Manifest& manifest) { return {name_of(manifest), manifest.cache_key()}; }

}  // namespace tensorstash::daemon
