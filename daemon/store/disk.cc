#include "daemon/store/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/fail.h"

namespace tensorstash::daemon {
namespace {

void check(int result, std::string_view action, const Path& path) {
  if (const int number = errno; result != 0) fail_errno(fmt::format("{} {}", action, quote(path.native())), number);
}

}  // namespace

File Disk::open(const Path& path) { return {path, Fd::open(path, O_RDWR | O_CREAT)}; }

void Disk::write(const File& file, uint64_t offset, Bytes bytes) try {
  file.fd.write_at(offset, bytes);
} catch (const Error& error) {
  fail(error.code(), "{}: {}", quote(file.path.native()), error.what());
}

void Disk::truncate(const File& file, uint64_t size) {
  check(::ftruncate(file.fd.get(), static_cast<off_t>(size)), "resize", file.path);
}

void Disk::sync(const File& file) { check(::fdatasync(file.fd.get()), "sync", file.path); }

void Disk::make_folder(const Path& path) { check(::mkdir(path.c_str(), 0700), "make the folder", path); }

void Disk::link(const Path& existing, const Path& path) {
  check(::link(existing.c_str(), path.c_str()), "link to", existing);
}

void Disk::rename(const Path& from, const Path& to) { check(::rename(from.c_str(), to.c_str()), "rename", from); }

void Disk::remove(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  if (error) fail_errno("remove " + quote(path.native()), error.value());
}

void Disk::sync_folder(const Path& path) {
  const Fd folder = Fd::open(path, O_RDONLY | O_DIRECTORY);
  check(::fsync(folder.get()), "sync", path);
}

Path Disk::stage(const Path& path, Bytes content) {
  Path staged = Path(path) += unlisted_suffix;
  remove(staged);
  const File file = open(staged);
  write(file, 0, content);
  sync(file);
  return staged;
}

}  // namespace tensorstash::daemon
