#include "daemon/store/folder_lock.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>

#include "codec/fail.h"
#include "codec/segment_format.h"
#include "daemon/access/host.h"
#include "daemon/access/users.h"
#include "daemon/store/ids.h"
#include "daemon/store/manifest_file.h"
#include "daemon/store/small_file.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

constexpr std::time_t presumed_dead_seconds = 10;
constexpr std::string_view host_prefix = "host ";

void make_folders(Disk& disk, const Path& folder) {
  if (std::filesystem::exists(folder)) return;
  make_folders(disk, folder.parent_path());
  try {
    disk.make_folder(folder);
  } catch (const Error&) {
    if (!std::filesystem::is_directory(folder)) throw;
  }
  disk.sync_folder(folder.parent_path());
}

/// An earlier start may have made the folder and ended before it could sync.
void sync_entry_of(Disk& disk, const Path& folder) try {
  if (std::filesystem::exists(folder)) disk.sync_folder(std::filesystem::canonical(folder).parent_path());
} catch (const Error& error) {
  // The parent is not ours, and need not be readable or of a kind that syncs.
  spdlog::debug("{}", error.what());
}

/// With the format file lost, only the manifests can tell a newer store.
void check_format_of_versions(const Path& folder) {
  if (!holds_store(folder)) return;
  for (const Path& version : std::filesystem::directory_iterator(folder / versions_folder_name)) load_manifest(version);
}

bool has_sound_format_file(const Path& path) {
  if (!std::filesystem::exists(path)) return false;
  return unwrap_file(bytes_of(Fd::open(path, O_RDONLY).read(0, 4096))).has_value();
}

/// Files called "lock" and "format" in a folder that was never a store are somebody's own.
void check_is_free_or_store(const Path& folder) {
  for (const char* name : {lock_file_name, format_file_name}) {
    if (std::filesystem::exists(folder / name) && !holds_store(folder)) {
      fail(Code::invalid_argument, "{} is not a store, and has a file of its own called {}; choose another folder",
           quote(folder.native()), quote(name));
    }
  }
}

uid_t user_owning(const Path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_errno("read " + quote(path.native()));
  return status.st_uid;
}

/// Root can write in another user's store, whose own daemon could then not read the versions that root had touched.
void check_is_ours(Disk& disk, const Path& folder) {
  const uid_t owner = user_owning(folder / versions_folder_name);
  if (owner == ::geteuid()) return;
  // Some file systems give their files to another user than the one who makes them.
  const Path probe = folder / (new_version_id() += unlisted_suffix);
  disk.open(probe);
  const uid_t maker = user_owning(probe);
  disk.remove(probe);
  if (maker == owner) return;
  fail(Code::permission_denied,
       "the store in {} belongs to user {}, who could not read what this user wrote there; run as that user, or take "
       "it over with chown -R",
       quote(folder.native()), quote(shown_user(owner)));
}

}  // namespace

FolderLock::FolderLock(Disk& disk, const Path& folder) {
  make_folders(disk, folder);
  if (::access(folder.c_str(), R_OK | X_OK) != 0) {
    fail(Code::permission_denied,
         "{} is not open to this user; choose a folder of your own, or connect to its daemon's unix: address",
         quote(folder.native()));
  }
  const Path format_path = folder / format_file_name;
  const bool has_format = has_sound_format_file(format_path);
  if (!has_format) {
    check_is_free_or_store(folder);
    check_format_of_versions(folder);
    sync_entry_of(disk, folder);
  }
  make_folders(disk, folder / versions_folder_name);
  check_is_ours(disk, folder);
  if (!has_format) disk.sync_folder(folder);

  File lock = disk.open(folder / lock_file_name);
  const bool locked = ::flock(lock.fd.get(), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno != EWOULDBLOCK) fail_errno("lock " + quote(lock.path.native()));
  struct stat status {};
  ::fstat(lock.fd.get(), &status);
  const std::string holder = lock.fd.read(0, 512);
  const std::string self = std::string(host_prefix) + host_name();
  const bool alive = !locked || std::abs(std::time(nullptr) - status.st_mtime) < presumed_dead_seconds;
  if (alive && holder.starts_with(host_prefix) && holder != self) {
    fail(Code::unavailable, "{} is being served from the host {}; give each host its own folder",
         quote(folder.native()), quote(holder.substr(host_prefix.size())));
  }
  if (!locked) {
    throw FolderBusy(Code::unavailable, fmt::format("another daemon is serving {}", quote(folder.native())));
  }

  try {
    disk.write(lock, 0, bytes_of(self));
    disk.truncate(lock, self.size());
    // The id tells this store from others, for its backup.
    if (!has_format) replace_file(disk, format_path, wrap_file(bytes_of(new_version_id())).bytes());
  } catch (const Error& error) {
    // On a full disk the daemon must still start, or nothing could be read or deleted.
    if (error.code() != Code::resource_exhausted) throw;
    spdlog::warn("{}", error.what());
  }
  lock_ = std::move(lock.fd);
}

FolderLock::~FolderLock() {
  if (::ftruncate(lock_.get(), 0) != 0) spdlog::warn("cannot clear the lock file");
}

void FolderLock::show_life() const { ::futimens(lock_.get(), nullptr); }

}  // namespace tensorstash::daemon
