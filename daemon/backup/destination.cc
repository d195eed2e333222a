#include "daemon/backup/destination.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "codec/checksum.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "daemon/store/ids.h"
#include "daemon/store/small_file.h"
#include "system/address.h"

namespace tensorstash::daemon {
namespace {

namespace fs = std::filesystem;

constexpr size_t step_bytes = 16 * limits::MiB;

Path staged_name(const Path& path) { return Path(path) += unlisted_suffix; }

bool has_size(const Path& path, uint64_t bytes) {
  std::error_code absent;
  return fs::file_size(path, absent) == bytes;
}

/// A mount point has lost+found, and a first backup may have been cut off at its first file.
bool is_as_good_as_empty(const Path& folder) {
  return std::ranges::all_of(fs::directory_iterator(folder), [](const Path& path) {
    return path.filename() == "lost+found" || path.filename() == staged_name(backup_file_name);
  });
}

}  // namespace

Destination::Destination(Path source, Path folder)
    : source_(std::move(source)),
      folder_(std::move(folder)),
      format_(Fd::open(source_ / format_file_name, O_RDONLY).read_all()),
      identity_(fmt::format("a backup of the store {:016x}", hash_of(bytes_of(format_)))) {
  claim_folder();
  for (const std::string& name : listed_versions(versions_folder())) {
    Manifest manifest = load_manifest(versions_folder() / name).manifest.value_or(Manifest());
    if (!announced_.contains(name) && !is_evictable(manifest)) {
      fail(Code::already_exists,
           "{} has been written to since it was a backup, and holds the dataset {}; choose another folder",
           quote(folder_.native()), quote(manifest.name()));
    }
    remember(name, std::move(manifest));
  }
  // So that a store that is restored from here can be backed up to here.
  put(format_file_name, format_);
}

void Destination::claim_folder() {
  const std::string quoted = quote(folder_.native());
  if (std::ranges::mismatch(source_, folder_).in1 == source_.end() ||
      (fs::exists(folder_) && fs::equivalent(source_, folder_))) {
    fail(Code::invalid_argument, "the backup cannot go to {}, which is within the store", quoted);
  }
  if (fs::create_directories(folder_)) disk_.sync_folder(folder_.parent_path());
  if (is_as_good_as_empty(folder_)) save_record();
  const auto read_record = [&] {
    std::istringstream lines(
        fs::is_regular_file(folder_ / backup_file_name) ? content_of(folder_ / backup_file_name).value_or("") : "");
    std::string line;
    if (!std::getline(lines, line) || line != identity_) {
      fail(Code::already_exists, "{} holds something other than a backup of this store; choose an empty folder",
           quoted);
    }
    while (std::getline(lines, line)) announced_.insert(line);
  };
  // Before the lock, which would make a store of any folder, and after it, since another backup may have just ended.
  read_record();
  try {
    lock_.emplace(disk_, folder_);
  } catch (const FolderBusy& busy) {
    throw FolderBusy(busy.code(), quoted + " is in use by a daemon or by another backup");
  }
  read_record();
}

/// Lines of text: the store's identity, then the versions that backups have put here.
void Destination::save_record() {
  std::string text = identity_ + '\n';
  for (const std::string& name : announced_) text += name + '\n';
  put(backup_file_name, text);
}

Path Destination::versions_folder() const { return folder_ / versions_folder_name; }

Destination::SegmentKey Destination::key_of(const Manifest& manifest, const Manifest::Segment& segment) {
  return {owner_of(manifest), segment.id(), size_on_disk(segment)};
}

void Destination::remember(const std::string& folder_name, Manifest manifest) {
  for (const Manifest::Segment& segment : manifest.segments()) {
    if (!is_closed(segment) || is_evictable(manifest)) continue;
    segments_[key_of(manifest, segment)] = versions_folder() / folder_name / segment_file_name(segment.id());
  }
  manifests_[folder_name] = std::move(manifest);
}

void Destination::put(const Path& relative, const std::optional<std::string>& content) {
  const Path path = folder_ / relative;
  if (content == content_of(path)) return;
  if (fs::create_directory(path.parent_path())) disk_.sync_folder(folder_);
  if (content) return replace_file(disk_, path, bytes_of(*content));
  disk_.remove(path);
  disk_.sync_folder(path.parent_path());
}

void Destination::announce(const std::vector<HeldVersion>& versions) {
  std::erase_if(announced_, [&](const std::string& name) { return !manifests_.contains(name); });
  for (const HeldVersion& version : versions) announced_.insert(version.folder_name);
  save_record();
}

void Destination::copy(const HeldVersion& version) {
  lock_->show_life();
  const Manifest& manifest = version.manifest;
  const Path listed = versions_folder() / version.folder_name;
  const auto earlier = manifests_.find(version.folder_name);
  const bool is_new = earlier == manifests_.end();
  // A new version is out of sight until it is whole. An interrupted backup may have begun it.
  const Path folder = is_new ? staged_name(listed) : listed;
  fs::create_directory(folder);

  for (const Manifest::Segment& segment : manifest.segments()) copy_segment(version, segment, folder);
  // The daemon rebuilds the index of a filling version, and any that is absent.
  const bool has_index = !is_new && earlier->second.sealed() && fs::exists(folder / index_file_name);
  if (manifest.sealed() && version.lease && !has_index) {
    copy_file(version.lease, version.lease.size(), folder / index_file_name);
  }
  disk_.sync_folder(folder);
  if (is_new || earlier->second.SerializeAsString() != manifest.SerializeAsString() ||
      !load_manifest(folder).copies_agree) {
    save_manifest(disk_, folder, manifest);
  }
  if (is_new) {
    disk_.rename(folder, listed);
    disk_.sync_folder(versions_folder());
  }
  remember(version.folder_name, manifest);
}

void Destination::copy_segment(const HeldVersion& version, const Manifest::Segment& segment, const Path& folder) {
  const SegmentKey key = key_of(version.manifest, segment);
  const std::string name = segment_file_name(segment.id());
  const Path path = folder / name;
  if (has_size(path, key.bytes)) return;
  disk_.remove(staged_name(path));
  // Where there are no hard links, a copy does as well.
  if (const auto same = segments_.find(key); same != segments_.end() && has_size(same->second, key.bytes) &&
                                             ::link(same->second.c_str(), staged_name(path).c_str()) == 0) {
    return disk_.rename(staged_name(path), path);
  }
  if (!fs::exists(version.path() / name)) fail(Code::data_loss, "{} is missing", name);
  copy_file(Fd::open(version.path() / name, O_RDONLY), key.bytes, path);
}

/// The file gets its name only once it is whole and durable.
void Destination::copy_file(const Fd& from, uint64_t bytes, const Path& to) {
  disk_.remove(staged_name(to));
  const File file = disk_.open(staged_name(to));
  for (off_t done = 0; static_cast<uint64_t>(done) < bytes; lock_->show_life()) {
    const ssize_t sent = ::sendfile(file.fd.get(), from.get(), &done, std::min<uint64_t>(bytes - done, step_bytes));
    if (sent < 0 && errno != EINTR) fail_errno("copy to " + quote(to.native()));
    if (sent == 0) fail(Code::data_loss, "{} has been cut to {} of its {} bytes", to.filename().native(), done, bytes);
  }
  disk_.sync(file);
  // The page cache is better spent on the store.
  ::posix_fadvise(file.fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  disk_.rename(file.path, to);
  copied_bytes_ += bytes;
}

void Destination::remove_all_but(const std::set<std::string>& folder_names, const std::set<Name>& names) {
  // The oldest first, or an interruption could bring back what a deleted version had replaced.
  std::multimap<uint64_t, Path> unwanted;
  for (const auto& [name, manifest] : manifests_) {
    if (folder_names.contains(name) || names.contains(name_of(manifest))) continue;
    unwanted.emplace(manifest.sequence(), versions_folder() / name);
  }
  for (const auto& [sequence, path] : unwanted) {
    disk_.remove(staged_name(path));
    disk_.rename(path, staged_name(path));
    disk_.sync_folder(versions_folder());
  }
  for (const Path& path : std::vector<Path>(fs::directory_iterator(versions_folder()), {})) {
    if (path.extension() == unlisted_suffix) disk_.remove(path);
  }
}

}  // namespace tensorstash::daemon
