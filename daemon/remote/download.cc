#include "daemon/remote/download.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/fail.h"
#include "daemon/store/ids.h"

namespace tensorstash::daemon {
namespace {

[[noreturn]] void fail_damaged(const Location& location, const std::string& object, std::string_view how) {
  fail(Code::data_loss, "{} in {} is {}; push the dataset again with force, from a host that has it",
       quote(location.data_folder() + object), quote(location.url()), how);
}

/// Deletes an entry from a set, and tells those who wait for that.
struct Arrival {
  ~Arrival() {
    const std::lock_guard lock(mutex);
    coming.erase(name);
    came.notify_all();
  }
  std::mutex& mutex;
  std::condition_variable& came;
  std::set<std::string>& coming;
  const std::string& name;
};

}  // namespace

CopyFiles::CopyFiles(Disk& disk, Store& store, std::shared_ptr<Version> version, std::function<Location()> locate)
    : disk_(disk),
      store_(store),
      version_(std::move(version)),
      manifest_(version_->manifest()),
      locate_(std::move(locate)) {
  open({.file = index_file_name, .size = index_length(*manifest_) * sizeof(uint64_t)});
}

File CopyFiles::open(const Piece& piece) const {
  File file{version_->folder() / piece.file, version_->open_file(piece.file, O_RDWR | O_CREAT)};
  if (file.fd.size() < piece.file_offset + piece.size) disk_.truncate(file, piece.file_offset + piece.size);
  return file;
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
      const uint64_t end = (seek(data, SEEK_HOLE) + block_bytes - 1) / block_bytes * block_bytes;
      ranges.push_back({number, data / block_bytes * block_bytes, std::min(end, found.size)});
    }
  }
  return ranges;
}

void CopyFiles::charge(Range range) const { store_.space().charge(*version_, range.size()); }

void CopyFiles::fetch(Range range, bool may_be_there, const Watch& watch) {
  const Piece wanted = piece(range.piece);
  const File file = open(wanted);
  const Location location = locate_();
  thread_local Buffer buffer;
  buffer.resize(range.size());
  const MutableBytes bytes(buffer.data(), buffer.size());
  const auto offset = static_cast<off_t>(wanted.file_offset + range.begin);
  if (may_be_there &&
      ::pread(file.fd.get(), bytes.data(), bytes.size(), offset) == static_cast<ssize_t>(bytes.size()) &&
      sums_of(location, wanted, watch).hold_for(range.begin, bytes)) {
    return;
  }
  // Twice, in case it was damaged on the way.
  for (int tries_left = 1; true; --tries_left) {
    try {
      watch.in_parallel(local_sums(wanted) ? 1 : 2, 2, [&](size_t task, const Watch& both) {
        if (task == 1) return void(sums_of(location, wanted, both));
        location.objects().read(location.data_folder() + wanted.object, range.begin, bytes, both.attempt());
      });
    } catch (const Error& error) {
      if (error.code() == Code::not_found) fail_missing(location, wanted.object, watch);
      throw;
    }
    store_.counters().remote_received_bytes += bytes.size();
    received_bytes_ += bytes.size();
    if (sums_of(location, wanted, watch).hold_for(range.begin, bytes)) break;
    if (tries_left == 0) fail_damaged(location, wanted.object, "damaged");
  }
  disk_.write(file, offset, bytes);
}

std::optional<Sums> CopyFiles::local_sums(const Piece& piece) const {
  const Fd file = version_->open_file(piece.sums_object());
  return file ? Sums::parse(piece, file.read_all()) : std::nullopt;
}

Sums CopyFiles::sums_of(const Location& location, const Piece& piece, const Watch& watch) {
  if (std::optional<Sums> sums = local_sums(piece)) return *std::move(sums);
  const std::string name = piece.sums_object();
  {
    std::unique_lock lock(mutex_);
    sums_came_.wait(lock, [&] { return !sums_coming_.contains(name); });
    sums_coming_.insert(name);
  }
  const Arrival arrival{mutex_, sums_came_, sums_coming_, name};
  if (std::optional<Sums> sums = local_sums(piece)) return *std::move(sums);
  std::optional<ObjectStore::Object> object = location.objects().get(location.data_folder() + name, watch.attempt());
  if (!object) fail_missing(location, name, watch);
  store_.counters().remote_received_bytes += object->bytes.size();
  std::optional<Sums> sums = Sums::parse(piece, std::move(object->bytes));
  if (!sums) fail_damaged(location, name, "damaged");
  disk_.write({version_->folder() / name, version_->open_file(name, O_RDWR | O_CREAT | O_TRUNC)}, 0,
              bytes_of(sums->file()));
  version_->occupy(sums->file().size());
  return *std::move(sums);
}

void CopyFiles::fail_missing(const Location& location, const std::string& object, const Watch& watch) const {
  if (location.read(watch).id() == version_->id()) fail_damaged(location, object, "missing");
  fail(Code::not_found, "this version of {} has been deleted or replaced in {}; open the dataset again by its name",
       quote(manifest_->name()), quote(location.url()));
}

bool CopyFiles::is_shared(uint32_t number) const {
  struct stat status {};
  return ::fstat(version_->open_file(piece(number).file).get(), &status) == 0 && status.st_nlink > 1;
}

void CopyFiles::drop(Range range) const {
  const Piece dropped = piece(range.piece);
  const File file = open(dropped);
  // To the end of the block, or the last page of a file would stay.
  const uint64_t size = (range.size() + block_bytes - 1) / block_bytes * block_bytes;
  if (::fallocate(file.fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(dropped.file_offset + range.begin), static_cast<off_t>(size)) != 0) {
    fail_errno("free a part of " + quote(file.path.native()));
  }
  version_->vacate(range.size());
}

void CopyFiles::remove(uint32_t number) const {
  const Piece removed = piece(number);
  if (const Fd sums = version_->open_file(removed.sums_object())) version_->vacate(sums.size());
  disk_.remove(version_->folder() / removed.file);
  disk_.remove(version_->folder() / removed.sums_object());
}

void CopyFiles::sync() const {
  for (uint32_t number = 0; number < piece_count(*manifest_); ++number) disk_.sync(open(piece(number)));
  disk_.sync_folder(version_->folder());
}

}  // namespace tensorstash::daemon
