#pragma once

#include "daemon/remote/watch.h"
#include "daemon/store/manifest_file.h"
#include "daemon/store/name.h"

namespace tensorstash::daemon {

/// What a name's manifest in the remote says.
struct Published {
  /// Empty if there is no manifest.
  std::string tag;
  /// With this host's ids for users and groups. Unset if there is none, or it is damaged.
  std::optional<Manifest> manifest;

  std::string id() const { return manifest ? manifest->id() : std::string(); }
};

/// One name's folder in a remote. docs/format.md lists what is in it.
class Location {
 public:
  Location(std::shared_ptr<ObjectStore> objects, std::string url, const Name& name);
  /// Those of one owner, whose names only their manifests tell. With no owner, everyone's.
  static std::vector<Location> all(const std::shared_ptr<ObjectStore>& objects, const std::string& url,
                                   std::optional<Owner> owner, const Watch& watch);

  ObjectStore& objects() const { return *objects_; }
  const std::string& url() const { return url_; }
  const std::string& folder() const { return folder_; }
  std::string manifest_key() const { return folder_ + "manifest"; }
  std::string data_folder() const { return folder_ + "data/"; }
  std::string replaced_folder() const { return folder_ + "replaced/"; }
  std::string parts_folder() const { return folder_ + "parts/"; }
  std::string markers_folder() const { return folder_ + "markers/"; }

  /// Throws Unimplemented if the manifest has a newer format.
  Published read(const Watch& watch) const;
  /// Takes one of a newer format for none, so nothing in the remote may be changed on its word.
  Published read_if_known(const Watch& watch) const;
  /// Throws DataLoss if the manifest is damaged.
  Published read_sound(const Watch& watch) const;
  /// Makes `manifest` the name's, unless `current` is no longer. The pieces of a version that it replaces are left for
  /// that version's readers.
  bool publish(const Manifest& manifest, const Published& current, const Watch& watch) const;

  /// Without what concerns only this host, and with users and groups by name.
  static Manifest for_remote(Manifest manifest);

 private:
  Location(std::shared_ptr<ObjectStore> objects, std::string url, std::string folder, Owner owner);

  std::shared_ptr<ObjectStore> objects_;
  std::string url_;
  std::string folder_;
  Owner owner_;
};

}  // namespace tensorstash::daemon
