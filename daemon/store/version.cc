#include "daemon/store/version.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <set>

#include "codec/fail.h"
#include "daemon/store/ids.h"
#include "daemon/store/index_file.h"
#include "daemon/store/segment_file.h"

namespace tensorstash::daemon {

Version::Version(Disk& disk, Path folder, Manifest manifest)
    : disk_(disk),
      id_(folder.stem()),
      folder_(std::move(folder)),
      manifest_(std::make_shared<const Manifest>(std::move(manifest))) {
  std::error_code not_made_yet;
  last_used_ = std::filesystem::last_write_time(folder_, not_made_yet);
}

void Version::mark_used() {
  last_used_ = std::filesystem::file_time_type::clock::now();
  std::error_code only_a_hint;
  std::filesystem::last_write_time(folder(), last_used_, only_a_hint);
}

void Version::create(const Version* base) {
  const auto manifest = this->manifest();
  const Path staged = folder();
  disk_.make_folder(staged);
  for (const Manifest::Segment& segment : manifest->segments()) {
    const std::string name = segment_file_name(segment.id());
    if (base->open_file(name)) disk_.link(base->folder() / name, staged / name);
  }
  save_manifest(disk_, staged, *manifest);
  move_to(Path(staged).replace_extension());
}

void Version::move_to(const Path& to) {
  if (const std::lock_guard lock(mutex_); folder_ != to) {
    disk_.rename(folder_, to);
    folder_ = to;
  }
  disk_.sync_folder(to.parent_path());
}

Path Version::folder() const {
  const std::lock_guard lock(mutex_);
  return folder_;
}

std::shared_ptr<const Manifest> Version::manifest() const {
  const std::lock_guard lock(mutex_);
  return manifest_;
}

uint64_t Version::disk_bytes() const {
  const auto manifest = this->manifest();
  uint64_t bytes = 2 * manifest->ByteSizeLong() + index_length(*manifest) * sizeof(uint64_t);
  for (const Manifest::Segment& segment : manifest->segments())
    bytes += std::max(segment.size(), segment.records_end());
  return bytes;
}

void Version::save(Manifest manifest) {
  const auto before = this->manifest();
  manifest.set_generation(before->generation() + 1);
  const auto publish = [&] {
    auto published = std::make_shared<const Manifest>(std::move(manifest));
    const std::lock_guard lock(mutex_);
    manifest_ = std::move(published);
  };
  try {
    save_manifest(disk_, folder(), manifest);
  } catch (const Error&) {
    manifest.set_sealed(before->sealed());
    publish();
    throw;
  }
  publish();
}

void Version::trim() {
  const auto manifest = this->manifest();
  std::set<std::string> listed;
  for (const Manifest::Segment& segment : manifest->segments()) {
    const std::string& name = *listed.insert(segment_file_name(segment.id())).first;
    if (is_closed(segment)) continue;
    if (const Fd file = open_file(name); file && file.size() > segment.records_end()) {
      disk_.truncate(disk_.open(folder() / name), segment.records_end());
    }
  }
  for (const Path& path : std::vector<Path>(std::filesystem::directory_iterator(folder()), {})) {
    const bool is_ours = path.extension() == ".segment" || path.extension() == unlisted_suffix;
    if (is_ours && !listed.contains(path.filename())) disk_.remove(path);
  }
}

File Version::prepare_index(const IndexVisitor& found) {
  const std::lock_guard lock(index_mutex_);
  return reset_index(found);
}

File Version::reset_index(const IndexVisitor& found) {
  // Entries for elements that never became durable may be left over, so start from nothing.
  index_prepared_ = false;
  disk_.truncate(disk_.open(folder() / index_file_name), 0);
  File index = rebuild_index(*manifest(), found);
  index_prepared_ = true;
  return index;
}

Fd Version::lease(bool repair) {
  const std::lock_guard lock(index_mutex_);
  const auto manifest = this->manifest();
  if (!manifest->sealed() && !index_prepared_) reset_index({});
  if (manifest->sealed() && !index_is_sound(*manifest, repair)) {
    spdlog::warn("rebuilding the damaged index of {}", quote(manifest->name()));
    const File rebuilt = rebuild_index(*manifest, {});
    disk_.sync(rebuilt);
    rebuilt_checksum_ = checksum_of_file(rebuilt.fd);
  }
  Fd index = open_file(index_file_name);
  if (::flock(index.get(), LOCK_SH) != 0) fail_errno("lock an index");
  return index;
}

bool Version::index_is_sound(const Manifest& manifest, bool check_content) const {
  const Fd index = open_file(index_file_name);
  if (!index || index.size() != index_length(manifest) * sizeof(uint64_t)) return false;
  if (!check_content) return true;
  try {
    const uint64_t checksum = checksum_of_file(index);
    return checksum == manifest.index_checksum() || checksum == rebuilt_checksum_;
  } catch (const Error&) {
    return false;
  }
}

File Version::rebuild_index(const Manifest& manifest, const IndexVisitor& found) {
  // In place, since readers' leases and mappings are of this very file.
  IndexWriter index(disk_, disk_.open(folder() / index_file_name));
  const uint64_t length = index_length(manifest);
  for (int position = 0; position < manifest.segments_size(); ++position) {
    const Fd file = open_file(segment_file_name(manifest.segments(position).id()));
    if (!file) continue;
    uint64_t previous_head = 0;
    for_each_record(file, manifest.segments(position), [&](uint64_t element, uint64_t head) {
      if (element < length) index.set(element, IndexEntry(static_cast<uint32_t>(position), head, previous_head));
      if (element < length && found) found(element);
      previous_head = head;
    });
  }
  index.write_out();
  disk_.truncate(index.file(), length * sizeof(uint64_t));
  return disk_.open(index.file().path);
}

OpenedSegment Version::open_segment(uint32_t position) const {
  const auto manifest = this->manifest();
  if (position >= static_cast<uint32_t>(manifest->segments_size())) return {};
  const Manifest::Segment& segment = manifest->segments(static_cast<int>(position));
  OpenedSegment opened{open_file(segment_file_name(segment.id())), segment.salt(), segment.records_end()};
  if (opened.file) opened.definitions = read_definitions(opened.file, segment);
  return opened;
}

std::vector<bool> Version::stored(std::span<const uint64_t> indices) {
  std::vector<bool> found;
  if (indices.empty()) return found;
  const auto manifest = this->manifest();
  const Fd index = lease(false);
  const std::lock_guard lock(index_mutex_);
  for (const uint64_t element : indices) {
    const std::string bits =
        element < index_length(*manifest) ? index.read(element * sizeof(uint64_t), sizeof(uint64_t)) : "";
    const IndexEntry entry(bits.size() == sizeof(uint64_t) ? load<uint64_t>(bytes_of(bits).data()) : 0);
    const auto position = static_cast<int>(entry.segment());
    found.push_back(entry.present() && position < manifest->segments_size() &&
                    entry.head() < manifest->segments(position).records_end());
  }
  return found;
}

std::shared_ptr<MappedVersion> Version::mapped(bool repair) {
  const uint64_t length = index_length(*manifest());
  if (!repair) {
    const std::lock_guard lock(mutex_);
    if (auto shared = mapped_.lock(); shared && mapped_length_ >= length) return shared;
  }
  auto fresh = std::make_shared<MappedVersion>(
      lease(repair), length, disk_bytes(),
      [self = shared_from_this()](uint32_t position) { return self->open_segment(position); });
  const std::lock_guard lock(mutex_);
  mapped_ = fresh;
  mapped_length_ = length;
  return fresh;
}

std::vector<std::string> Version::check_files() {
  const auto manifest = this->manifest();
  std::vector<std::string> problems;
  lease(true);
  {
    const std::lock_guard lock(index_mutex_);
    if (!load_manifest(folder()).copies_agree) problems.emplace_back("a copy of the manifest is damaged");
  }
  for (const Manifest::Segment& segment : manifest->segments()) {
    const std::string name = segment_file_name(segment.id());
    const Fd file = open_file(name);
    for (const std::string& problem : file ? check_segment(file, segment) : std::vector<std::string>{"it is missing"}) {
      problems.push_back(fmt::format("{}: {}", name, problem));
    }
  }
  return problems;
}

void Version::retire() {
  const std::lock_guard index_lock(index_mutex_);
  if (!retired_) move_to(folder().replace_extension(unlisted_suffix));
  retired_ = true;
}

bool Version::try_remove() {
  const std::lock_guard index_lock(index_mutex_);
  if (!removed_) {
    // For writing, since NFS grants an exclusive lock to nothing less.
    const Fd index(::open((folder() / index_file_name).c_str(), O_RDWR | O_CLOEXEC));
    if (index ? ::flock(index.get(), LOCK_EX | LOCK_NB) != 0 : errno != ENOENT) return false;
    const std::lock_guard lock(mutex_);
    removed_ = true;
  }
  disk_.remove(folder());
  return true;
}

Fd Version::open_file(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (removed_) fail(Code::not_found, "this version of {} has been deleted or replaced", quote(manifest_->name()));
  try {
    return Fd::open(folder_ / name, O_RDONLY);
  } catch (const Error& error) {
    if (error.code() != Code::not_found) throw;
    return {};
  }
}

}  // namespace tensorstash::daemon
