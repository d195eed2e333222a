#include "daemon/backup/backup.h"

#include <spdlog/spdlog.h>

#include "codec/fail.h"
#include "codec/size_text.h"
#include "daemon/backup/destination.h"
#include "daemon/store/small_file.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

/// The files that tell which versions were last pushed or pulled, by their paths within the store.
std::map<Path, std::optional<std::string>> read_synced(const Path& source) {
  const Path folder = synced_folder_name;
  std::map<Path, std::optional<std::string>> files;
  if (!std::filesystem::exists(source / folder)) return files;
  for (const Path& path : std::filesystem::directory_iterator(source / folder)) {
    if (!path.has_extension()) files[folder / path.filename()] = content_of(path);
  }
  return files;
}

}  // namespace

void back_up(const Path& source, const Path& destination) {
  if (!holds_store(source)) {
    fail(Code::not_found, "there is no store in {}", quote(source.native()));
  }
  Destination backup(source, destination);
  // Never ahead of the versions, or a restored store could push old data over new.
  const auto synced = read_synced(source);
  Snapshot snapshot = take_snapshot(source / versions_folder_name);
  for (const char* name : {tokens_file_name, authority_file_name}) backup.put(name, content_of(source / name));

  std::set<std::string> kept = snapshot.unreadable;
  for (const std::string& folder : kept) spdlog::error("both manifests of the version {} are damaged", folder);
  std::set<Name> damaged;
  backup.announce(snapshot.versions);
  for (HeldVersion& version : snapshot.versions) {
    try {
      // A fill must not displace an earlier one, which may be all that is left of its name.
      if (!damaged.contains(name_of(version.manifest))) backup.copy(version);
    } catch (const Error& error) {
      if (error.code() != Code::data_loss) throw;
      spdlog::error("cannot back up {}: {}", quote(version.manifest.name()), error.what());
      damaged.insert(name_of(version.manifest));
    }
    kept.insert(version.folder_name);
    version.release();
  }
  // What cannot be read may be the successor of anything.
  if (snapshot.unreadable.empty()) backup.remove_all_but(kept, damaged);
  if (snapshot.unreadable.empty() && damaged.empty()) {
    for (const auto& [path, content] : synced) backup.put(path, content);
  }

  spdlog::info("backed up {} to {}, copying {}", quote(source.native()), quote(destination.native()),
               size_text(backup.copied_bytes()));
  if (const size_t count = damaged.size() + snapshot.unreadable.size(); count > 0) {
    fail(Code::data_loss, "{} of the store's datasets could not be copied; the backup keeps what it had of them",
         count);
  }
}

}  // namespace tensorstash::daemon
