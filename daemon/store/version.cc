#include "daemon/store/version.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "codec/fail.h"
#include "daemon/store/ids.h"
#include "daemon/store/index_file.h"
#include "daemon/store/lease.h"
#include "daemon/store/segment_file.h"

namespace tensorstash::daemon {

namespace {

/// Elements that lie together in a segment, and their `place` among all that are asked for.
struct Stretch {
  uint64_t first;
  uint64_t count;
  uint64_t place;
};

std::map<uint32_t, std::vector<Stretch>> by_segment(const Manifest& manifest, std::span<const uint64_t> runs,
                                                    uint64_t count_max) {
  std::vector<uint64_t> starts = {0};
  for (const Manifest::Segment& segment : manifest.segments()) starts.push_back(starts.back() + segment.elements());
  std::map<uint32_t, std::vector<Stretch>> stretches;
  for (uint64_t place = 0; runs.size() >= 2; runs = runs.subspan(2)) {
    for (uint64_t first = runs[0], left = std::min(runs[1], count_max - place); left > 0;) {
      if (first >= starts.back()) return stretches;
      const auto segment = static_cast<uint32_t>(std::ranges::upper_bound(starts, first) - starts.begin() - 1);
      const uint64_t count = std::min(left, starts[segment + 1] - first);
      stretches[segment].push_back({first - starts[segment], count, place});
      first += count;
      place += count;
      left -= count;
    }
  }
  return stretches;
}

uint64_t bytes_held_in(const Path& folder) {
  uint64_t bytes = 0;
  std::error_code not_there;
  for (const Path& path : std::filesystem::directory_iterator(folder, not_there)) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0) bytes += std::min<uint64_t>(status.st_blocks * 512, status.st_size);
  }
  return bytes;
}

[[noreturn]] void fail_removed(const Manifest& manifest) {
  fail(Code::not_found, "this version of {} has been deleted or replaced", quote(manifest.name()));
}

}  // namespace

Version::Version(Disk& disk, Path folder, Manifest manifest)
    : disk_(disk),
      id_(manifest.id().empty() ? folder.stem().native() : manifest.id()),
      folder_(std::move(folder)),
      manifest_(std::make_shared<const Manifest>(std::move(manifest))),
      disk_bytes_(disk_bytes_of(*manifest_)) {
  std::error_code not_made_yet;
  last_used_ = std::filesystem::last_write_time(folder_, not_made_yet);
  last_active_ = not_made_yet ? Time::clock::now() : last_used_.load();
  if (is_evictable(*manifest_)) {
    last_active_ = std::max(last_active_.load(), last_write_time(folder_ / index_file_name, not_made_yet));
  }
  count_occupied();
}

void Version::mark_used() {
  last_used_ = Time::clock::now();
  std::error_code only_a_hint;
  std::filesystem::last_write_time(folder(), last_used_, only_a_hint);
  mark_active();
}

void Version::mark_active() {
  if (!is_evictable(*manifest())) return;
  last_active_ = Time::clock::now();
  may_be_active_ = true;
  std::error_code only_a_hint;
  std::filesystem::last_write_time(folder() / index_file_name, last_active_, only_a_hint);
}

Version::Time Version::last_active() {
  if (may_be_active_.exchange(false) && is_open()) mark_active();
  return last_active_;
}

bool Version::is_there() {
  const std::lock_guard lock(index_mutex_);
  return !removed_;
}

bool Version::is_leased() const {
  const std::lock_guard lock(folder_mutex_);
  return has_lease(folder_ / index_file_name);
}

void Version::create(const Version* base) {
  const auto manifest = this->manifest();
  const Path staged = folder();
  disk_.make_folder(staged);
  for (const Manifest::Segment& segment : manifest->segments()) {
    const std::string name = segment_file_name(segment.id());
    try {
      if (base != nullptr && base->open_file(name)) disk_.link(base->folder() / name, staged / name);
    } catch (const Error& error) {
      // A copy fetches what has been evicted or deleted meanwhile.
      if (error.code() != Code::not_found || !is_partial_copy(*manifest)) throw;
    }
  }
  if (base != nullptr && base->id() == id_ && !manifest->has_copy()) {
    // Not a link, since each version's index is its lease.
    std::filesystem::copy_file(base->folder() / index_file_name, staged / index_file_name);
    disk_.sync(disk_.open(staged / index_file_name));
  }
  save_manifest(disk_, staged, *manifest);
  count_occupied();
  move_to(Path(staged).replace_extension());
}

void Version::move_to(const Path& to) {
  const std::lock_guard saving(save_mutex_);
  if (const std::lock_guard lock(folder_mutex_); folder_ != to) {
    disk_.rename(folder_, to);
    folder_ = to;
  }
  disk_.sync_folder(to.parent_path());
}

Path Version::folder() const {
  const std::lock_guard lock(folder_mutex_);
  return folder_;
}

std::shared_ptr<const Manifest> Version::manifest() const {
  const std::lock_guard lock(mutex_);
  return manifest_;
}

uint64_t Version::disk_bytes() const {
  const std::lock_guard lock(mutex_);
  return disk_bytes_;
}

uint64_t Version::occupied_bytes() const {
  const std::lock_guard lock(mutex_);
  return is_partial_copy(*manifest_) ? occupied_bytes_ : std::max(occupied_bytes_, disk_bytes_);
}

void Version::occupy(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  occupied_bytes_ += bytes;
}

void Version::vacate(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  occupied_bytes_ -= std::min(bytes, occupied_bytes_);
}

void Version::count_occupied() {
  const std::lock_guard folder_lock(folder_mutex_);
  const uint64_t bytes = is_partial_copy(*manifest()) ? bytes_held_in(folder_) : disk_bytes();
  const std::lock_guard lock(mutex_);
  occupied_bytes_ = bytes;
}

void Version::amend(const std::function<void(Manifest&)>& change) {
  const std::lock_guard saving(save_mutex_);
  Manifest changed = *manifest();
  change(changed);
  save(std::move(changed));
}

void Version::save(Manifest manifest) {
  const std::lock_guard saving(save_mutex_);
  const auto before = this->manifest();
  manifest.set_generation(before->generation() + 1);
  const auto publish = [&] {
    auto published = std::make_shared<const Manifest>(std::move(manifest));
    const uint64_t bytes = disk_bytes_of(*published);
    const std::lock_guard lock(mutex_);
    disk_bytes_ = bytes;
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

OpenedSegment Version::open_segment(uint32_t position) const {
  const auto manifest = this->manifest();
  if (position >= static_cast<uint32_t>(manifest->segments_size())) return {};
  const Manifest::Segment& segment = manifest->segments(static_cast<int>(position));
  OpenedSegment opened{
      open_file(segment_file_name(segment.id())), segment.salt(), segment.records_end(), {}, segment.first_index()};
  if (opened.file) opened.definitions = read_definitions(opened.file, segment);
  return opened;
}

std::vector<uint64_t> Version::stored_order(std::span<const uint64_t> runs, uint64_t count_max,
                                            const BeforeReading& before) const {
  const auto manifest = this->manifest();
  const std::map<uint32_t, std::vector<Stretch>> wanted = by_segment(*manifest, runs, count_max);
  std::vector<uint32_t> positions;
  positions.reserve(wanted.size());
  for (const auto& entry : wanted) positions.push_back(entry.first);
  before.segments(positions);
  std::vector<uint64_t> order;
  for (const uint32_t position : positions) {
    const Manifest::Segment& segment = manifest->segments(static_cast<int>(position));
    before.contents(position);
    std::vector<uint64_t> held;
    if (const Fd file = open_file(segment_file_name(segment.id()))) {
      for_each_record(file, segment, [&](uint64_t element, uint64_t /*head*/) { held.push_back(element); });
    }
    if (held.size() > segment.elements()) {
      before.index_entries(held);
      const Fd index = open_file(index_file_name);
      std::erase_if(held, [&](uint64_t element) { return read_index_entry(index, element).segment() != position; });
    }
    if (held.size() != segment.elements()) {
      fail(Code::data_loss, "a segment of {} is damaged; `tensorstash verify` says more", quote(manifest->name()));
    }
    for (const Stretch& stretch : wanted.at(position)) {
      order.resize(std::max(order.size(), stretch.place + stretch.count));
      std::copy_n(held.data() + stretch.first, stretch.count, order.data() + stretch.place);
    }
  }
  return order;
}

std::shared_ptr<MappedVersion> Version::mapped(bool repair) {
  const uint64_t length = index_length(*manifest());
  if (!repair) {
    const std::lock_guard lock(mutex_);
    if (auto shared = mapped_.lock(); shared && mapped_length_ >= length) return shared;
  }
  const std::lock_guard index_lock(index_mutex_);
  auto fresh = std::make_shared<MappedVersion>(
      open_index(repair), length, disk_bytes(),
      [self = shared_from_this(), held = hold()](uint32_t position) { return self->open_segment(position); });
  const std::lock_guard lock(mutex_);
  mapped_ = fresh;
  mapped_length_ = length;
  return fresh;
}

std::vector<std::string> Version::check_files() {
  // Or a version that is deleted meanwhile would seem damaged.
  const Hold held = hold();
  if (!is_there()) fail_removed(*this->manifest());
  const auto manifest = this->manifest();
  std::vector<std::string> problems;
  if (manifest->sealed()) lease(true);
  if (const std::lock_guard saving(save_mutex_); !load_manifest(folder()).copies_agree) {
    problems.emplace_back("a copy of the manifest is damaged");
  }
  for (const Manifest::Segment& segment : manifest->segments()) {
    const std::string name = segment_file_name(segment.id());
    const Fd file = open_file(name);
    for (const std::string& problem : file ? check_segment(file, segment) : std::vector<std::string>{"it is missing"}) {
      problems.push_back(fmt::format("{}: {}", name, problem));
    }
    if (file && !manifest->sealed() && !are_elements_sound(file, segment)) {
      problems.push_back(fmt::format("{}: some of its elements are damaged", name));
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
  // In one step, so that whoever takes a Hold and then opens a file keeps them all.
  if (const std::lock_guard lock(folder_mutex_); !removed_) {
    if (is_held() || has_lease(folder_ / index_file_name)) return false;
    removed_ = true;
  }
  // Or a reader could hold on to the space, uncounted, by keeping a segment's descriptor without the lease.
  std::error_code gone;
  for (const Path& path : std::filesystem::directory_iterator(folder(), gone)) {
    if (path.extension() == ".segment" && hard_link_count(path, gone) == 1) resize_file(path, 0, gone);
  }
  disk_.remove(folder());
  return true;
}

Fd Version::open_file(const std::string& name, int flags) const {
  const std::lock_guard lock(folder_mutex_);
  if (removed_) fail_removed(*manifest());
  try {
    return Fd::open(folder_ / name, flags);
  } catch (const Error& error) {
    if (error.code() != Code::not_found) throw;
    return {};
  }
}

}  // namespace tensorstash::daemon
