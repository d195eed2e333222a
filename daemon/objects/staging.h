#pragma once

#include <filesystem>
#include <string>

#include "daemon/objects/errand.h"
#include "daemon/objects/shared_folder.h"

namespace tensorstash::daemon {

/// One change to one key of a shared folder, prepared in the staging folder and made under the key's lock.
///
/// It rests on atomic renames alone, since file locks are often mounted as local and clocks disagree. A writer prepares
/// STAGING/ID/ID/object, and takes the lock by renaming STAGING/ID to STAGING/lock-KEY, which fails while that holds
/// anything. The change itself is a rename from or to STAGING/lock-KEY/ID/object. So anyone may break a lock by
/// deleting what is in it: a holder that was slow, not dead, finds its rename fail and starts again.
///
/// The methods that return false found something gone, and the caller should start again.
class Change {
 public:
  Change(std::filesystem::path staging, const std::string& key, const Access& access);
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change();

  bool begin();
  /// Makes the new object's bytes durable.
  bool write(Bytes bytes, Errand& errand);
  bool lock(Patience& patience);
  bool move_to(const std::filesystem::path& object);
  bool take_away(const std::filesystem::path& object);

 private:
  std::filesystem::path file() const { return place_ / id_ / "object"; }

  std::filesystem::path staging_;
  Access access_;
  std::string id_;
  std::filesystem::path lock_;
  /// STAGING/ID, and then the lock.
  std::filesystem::path place_;
};

/// Makes `folder` unless it is there. It appears with its access already set, so a kill locks no one out.
bool ensure_folder(const std::filesystem::path& folder, const std::filesystem::path& staging, const Access& access);

/// Deletes what nobody has touched for an hour by the file system's clock, as far as that is permitted.
void sweep(const std::filesystem::path& staging, Patience& patience);

}  // namespace tensorstash::daemon
