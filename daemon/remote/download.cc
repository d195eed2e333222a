#include "daemon/remote/download.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <set>

#include "codec/fail.h"
#include "daemon/store/ids.h"
#include "system/mapping.h"

namespace tensorstash::daemon {
namespace {

/// In case it was damaged on the way.
constexpr int tries = 2;

/// Keeps one copy from making a hole in a file just after another, which now shares it, has seen that it has none.
std::mutex sharing_mutex;

[[noreturn]] void fail_damaged(const Location& location, const std::string& object, std::string_view how) {
  fail(Code::data_loss, "{} in {} is {}; push the dataset again with force, from a host that has it",
       quote(location.data_folder() + object), quote(location.url()), how);
}

bool is_shared(const Fd& file) {
  struct stat status {};
  return ::fstat(file.get(), &status) == 0 && status.st_nlink > 1;
}

/// What the disk cannot read counts as damaged.
bool reads_whole(const Fd& file, uint64_t offset, MutableBytes out) try {
  return file.read_at(offset, out) == out.size();
} catch (const Error&) {
  return false;
}

}  // namespace

MutableBytes Scratch::take(size_t bytes) {
  if (bytes > size_) {
    const size_t size = std::bit_ceil(bytes);
    size_ = 0;
    memory_.reset(std::aligned_alloc(std::min(size, huge_page_bytes), size));
    if (!memory_) fail(Code::resource_exhausted, "cannot allocate {} bytes of memory", size);
    if (size >= huge_page_bytes) ::madvise(memory_.get(), size, MADV_HUGEPAGE);
    size_ = size;
  }
  return {static_cast<uint8_t*>(memory_.get()), bytes};
}

CopyFiles::CopyFiles(Disk& disk, Store& store, std::shared_ptr<Version> version, std::function<Location()> locate)
    : disk_(disk),
      store_(store),
      version_(std::move(version)),
      manifest_(version_->manifest()),
      locate_(std::move(locate)) {
  if (!is_partial_copy(*manifest_)) return;
  open_index();
  unshare_partial_segments();
}

/// Otherwise each copy would add to a file what the other does not count, and neither could evict any of it.
void CopyFiles::unshare_partial_segments() const {
  const std::lock_guard lock(sharing_mutex);
  for (const Path& path : std::vector<Path>(std::filesystem::directory_iterator(version_->folder()), {})) {
    const Fd file = path.extension() == ".segment" ? version_->open_file(path.filename()) : Fd();
    if (file && is_shared(file) && ::lseek(file.get(), 0, SEEK_HOLE) < static_cast<off_t>(file.size())) {
      disk_.remove(path);
    }
  }
  version_->count_occupied();
}

File CopyFiles::open(const Piece& piece) const {
  File file{version_->folder() / piece.file, version_->open_file(piece.file, O_RDWR | O_CREAT)};
  if (file.fd.size() < piece.file_offset + piece.size) disk_.truncate(file, piece.file_offset + piece.size);
  return file;
}

Fd CopyFiles::open_index() const {
  return open({.file = index_file_name, .size = index_length(*manifest_) * sizeof(uint64_t)}).fd;
}

std::vector<Range> CopyFiles::held() const {
  std::set<std::string> names;
  for (const Path& path : std::filesystem::directory_iterator(version_->folder())) names.insert(path.filename());
  std::vector<Range> ranges;
  for (uint32_t number = 0; number < piece_count(*manifest_); ++number) {
    const Piece found = piece(number);
    if (!names.contains(found.file)) continue;
    const File file = open(found);
    const auto seek = [&](uint64_t from, int what) {
      const off_t at = ::lseek(file.fd.get(), static_cast<off_t>(found.file_offset + from), what);
      return at < 0 ? found.size : std::min(static_cast<uint64_t>(at) - found.file_offset, found.size);
    };
    for (uint64_t data = seek(0, SEEK_DATA); data < found.size; data = seek(ranges.back().end, SEEK_DATA)) {
      Range& range = ranges.emplace_back(Range{number, data, seek(data, SEEK_HOLE)}.in_blocks());
      range.end = std::min(range.end, found.size);
    }
  }
  return ranges;
}

void CopyFiles::charge(Range range) const { store_.space().charge(*version_, range.size()); }

void CopyFiles::fetch(Range range, Scratch& scratch, const Watch& watch) {
  const MutableBytes bytes = scratch.take(range.size());
  receive(range, bytes, *sums_of(range.piece, watch), watch);
  const Piece wanted = piece(range.piece);
  try {
    disk_.write(open(wanted), wanted.file_offset + range.begin, bytes);
  } catch (const Error&) {
    drop(range);
    throw;
  }
}

void CopyFiles::heal(Range range, Scratch& scratch, const Watch& watch) {
  const std::shared_ptr<ComingSums> sums = sums_of(range.piece, watch);
  const Piece wanted = piece(range.piece);
  const File file = open(wanted);
  const MutableBytes bytes = scratch.take(range.size());
  const bool is_read = reads_whole(file.fd, wanted.file_offset + range.begin, bytes);
  Range damaged{range.piece, range.end, range.begin};
  for (uint64_t begin = range.begin; begin < range.end; begin += block_bytes) {
    const uint64_t end = std::min(begin + block_bytes, range.end);
    if (is_read && sums->get().hold_for(begin, bytes.subspan(begin - range.begin, end - begin))) continue;
    damaged = {range.piece, std::min(damaged.begin, begin), end};
  }
  if (damaged.begin >= damaged.end) return;
  receive(damaged, bytes.first(damaged.size()), *sums, watch);
  disk_.write(file, wanted.file_offset + damaged.begin, bytes.first(damaged.size()));
}

void CopyFiles::receive(Range range, MutableBytes out, const ComingSums& sums, const Watch& watch) {
  const std::string object = piece(range.piece).object;
  const Location location = locate_();
  for (int tried = 0; tried < tries; ++tried) {
    try {
      location.objects().read(location.data_folder() + object, range.begin, out, watch.attempt());
    } catch (const Error& error) {
      if (error.code() == Code::not_found) fail_missing(location, object, watch);
      throw;
    }
    store_.counters().remote_received_bytes += out.size();
    received_bytes_ += out.size();
    if (sums.get().hold_for(range.begin, out)) return;
  }
  fail_damaged(location, object, "damaged");
}

std::shared_ptr<CopyFiles::ComingSums> CopyFiles::sums_of(uint32_t number, const Watch& watch) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sums_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ComingSums> sums = sums_[number].lock();
  if (sums) return sums;
  const std::launch when =
      version_->open_file(piece(number).sums_object()) ? std::launch::deferred : std::launch::async;
  sums_[number] = sums = std::make_shared<ComingSums>(std::async(when, [this, number, watch] {
    try {
      return load_sums(number, watch);
    } catch (const std::exception&) {
      const std::lock_guard so_that_the_next_tries_again(mutex_);
      sums_.erase(number);
      throw;
    }
  }));
  return sums;
}

Sums CopyFiles::load_sums(uint32_t number, const Watch& watch) {
  const Piece wanted = piece(number);
  const std::string name = wanted.sums_object();
  if (const Fd file = version_->open_file(name)) {
    if (std::optional<Sums> sums = Sums::parse(wanted, file.read_all())) return *std::move(sums);
    remove_sums(number);
  }
  Sums sums = fetch_sums(wanted, watch);
  try {
    store_.space().charge(*version_, sums.file().size());
    disk_.write({version_->folder() / name, version_->open_file(name, O_RDWR | O_CREAT)}, 0, bytes_of(sums.file()));
  } catch (const Error& error) {
    if (error.code() != Code::resource_exhausted) throw;  // With no room for them, they are fetched again next time.
  }
  return sums;
}

Sums CopyFiles::fetch_sums(const Piece& piece, const Watch& watch) {
  const Location location = locate_();
  const std::string name = piece.sums_object();
  for (int tried = 0; tried < tries; ++tried) {
    std::optional<ObjectStore::Object> object = location.objects().get(location.data_folder() + name, watch.attempt());
    if (!object) fail_missing(location, name, watch);
    store_.counters().remote_received_bytes += object->bytes.size();
    if (std::optional<Sums> sums = Sums::parse(piece, std::move(object->bytes))) return *std::move(sums);
  }
  fail_damaged(location, name, "damaged");
}

void CopyFiles::fail_missing(const Location& location, const std::string& object, const Watch& watch) const {
  if (location.read(watch).id() == version_->id()) fail_damaged(location, object, "missing");
  fail(Code::not_found, "this version of {} has been deleted or replaced in {}; open the dataset again by its name",
       quote(manifest_->name()), quote(location.url()));
}

bool CopyFiles::drop(Range range) const {
  const Piece dropped = piece(range.piece);
  const Fd file = version_->open_file(dropped.file, O_RDWR);
  if (!file) return true;
  const std::lock_guard lock(sharing_mutex);
  if (is_shared(file)) return false;
  // To the end of the block, or the last page of a file would stay.
  if (::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(dropped.file_offset + range.begin),
                  static_cast<off_t>(range.in_blocks().size())) != 0) {
    fail_errno("free a part of " + quote((version_->folder() / dropped.file).native()));
  }
  return true;
}

void CopyFiles::remove(uint32_t number) const {
  disk_.remove(version_->folder() / piece(number).file);
  remove_sums(number);
}

void CopyFiles::remove_sums(uint32_t number) const {
  const std::string name = piece(number).sums_object();
  if (const Fd sums = version_->open_file(name)) {
    disk_.remove(version_->folder() / name);
    version_->vacate(sums.size());
  }
}

void CopyFiles::sync() const {
  for (uint32_t number = 0; number < piece_count(*manifest_); ++number) disk_.sync(open(piece(number)));
  disk_.sync_folder(version_->folder());
}

}  // namespace tensorstash::daemon
