#include "system/fd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "codec/fail.h"

namespace tensorstash {
namespace {

Code code_for(int number) {
  switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
      return Code::resource_exhausted;
    case EACCES:
    case EPERM:
    case EROFS:
      return Code::permission_denied;
    case ENOENT:
      return Code::not_found;
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG:
      return Code::invalid_argument;
    default:
      return Code::unavailable;
  }
}

}  // namespace

void fail_errno(std::string_view action, int number) {
  fail(code_for(number), "cannot {}: {}", action, std::generic_category().message(number));
}

Fd::~Fd() {
  if (fd_ >= 0) ::close(fd_);
}

Fd Fd::open(const std::filesystem::path& path, int flags) {
  Fd file(::open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (const int number = errno; !file) fail_errno("open " + quote(path.native()), number);
  return file;
}

uint64_t Fd::size() const {
  struct stat status {};
  if (::fstat(fd_, &status) != 0) fail_errno("find a file's size");
  return static_cast<uint64_t>(status.st_size);
}

size_t Fd::read_at(uint64_t offset, MutableBytes out) const {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t got = ::pread(fd_, out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) fail_errno("read a file");
    if (got == 0) break;
    if (got > 0) done += static_cast<size_t>(got);
  }
  return done;
}

void Fd::write_at(uint64_t offset, Bytes bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t put = ::pwrite(fd_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) fail_errno("write a file");
    if (put > 0) done += static_cast<size_t>(put);
  }
}

std::string Fd::read(uint64_t offset, uint64_t count) const {
  const uint64_t end = size();
  std::string bytes(std::min(count, end - std::min(offset, end)), '\0');
  bytes.resize(read_at(offset, {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()}));
  return bytes;
}

}  // namespace tensorstash
