#include "daemon/backup/snapshot.h"

#include <fcntl.h>

#include <algorithm>
#include <map>

#include "codec/fail.h"
#include "daemon/store/ids.h"
#include "daemon/store/lease.h"
#include "daemon/store/name.h"

namespace tensorstash::daemon {
namespace {

/// Not open if there is no such file.
Fd open_if_there(const Path& path, int flags) try { return Fd::open(path, flags); } catch (const Error& error) {
  if (error.code() != Code::not_found) throw;
  return {};
}

/// Holds each listed version that is not yet `seen`. Returns false if one left meanwhile, since its successor may have
/// come too late to be listed.
bool hold_listed(const Path& versions_folder, std::set<std::string>& seen, std::vector<HeldVersion>& held) {
  bool all_stayed = true;
  for (const std::string& name : listed_versions(versions_folder)) {
    if (seen.contains(name)) continue;
    HeldVersion version{name, open_if_there(versions_folder / name, O_RDONLY | O_DIRECTORY)};
    if (version.folder) version.lease = open_if_there(version.path() / index_file_name, O_RDONLY);
    if (version.lease) take_lease(version.lease);
    const auto manifest = version.folder ? load_manifest(version.path()).manifest : std::nullopt;
    // The daemon unlists a version before it looks for leases.
    if (!version.folder || !std::filesystem::exists(versions_folder / name)) {
      all_stayed = false;
      continue;
    }
    // One that has only just begun has nothing to take a lease on. It is looked at again.
    if (!version.lease && manifest && !manifest->sealed() && manifest->length() == 0) continue;
    seen.insert(name);
    if (!manifest || !is_evictable(*manifest)) held.push_back(std::move(version));
  }
  return all_stayed;
}

}  // namespace

std::vector<std::string> listed_versions(const Path& versions_folder) {
  std::vector<std::string> names;
  for (const Path& path : std::filesystem::directory_iterator(versions_folder)) {
    if (is_version_id(path.filename().native())) names.push_back(path.filename());
  }
  return names;
}

Snapshot take_snapshot(const Path& versions_folder) {
  std::set<std::string> seen;
  std::vector<HeldVersion> held;
  // Twice, since one listing can miss both a version that leaves and one that comes while it runs.
  for (int calm_listings = 0; calm_listings < 2;) calm_listings += hold_listed(versions_folder, seen, held) ? 1 : 0;

  // Only now, so that a version is seen sealed if the one before it had left.
  Snapshot snapshot;
  std::vector<HeldVersion> readable;
  for (HeldVersion& version : held) {
    if (std::optional<Manifest> manifest = load_manifest(version.path()).manifest) {
      version.manifest = std::move(*manifest);
      readable.push_back(std::move(version));
    } else {
      snapshot.unreadable.insert(version.folder_name);
    }
  }

  // As the daemon chooses at its start.
  std::ranges::sort(readable, {}, [](const HeldVersion& version) { return version.manifest.sequence(); });
  std::map<Name, std::vector<HeldVersion>> by_name;
  for (HeldVersion& version : readable) {
    std::vector<HeldVersion>& current = by_name[name_of(version.manifest)];
    std::erase_if(current,
                  [&](const HeldVersion& older) { return version.manifest.sealed() || !older.manifest.sealed(); });
    current.push_back(std::move(version));
  }
  for (auto& [name, current] : by_name) std::ranges::move(current, std::back_inserter(snapshot.versions));
  return snapshot;
}

}  // namespace tensorstash::daemon
