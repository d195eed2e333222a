#include "client/formats/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "codec/fail.h"

namespace tensorstash::formats {

ScratchFile::ScratchFile(const Path& folder) : folder_(folder.empty() ? "." : folder) {
  std::string name = folder_ / ".tensorstash-XXXXXX";
  Fd fd(::mkostemp(name.data(), O_CLOEXEC));
  if (const int number = errno; !fd) fail_errno("make a temporary file in " + quote(folder_.native()), number);
  ::unlink(name.c_str());
  descriptor_path_ = fmt::format("/proc/self/fd/{}", fd.get());
  file_.emplace(std::move(fd), Compression::none);
}

void ScratchFile::write_at(uint64_t offset, Bytes bytes) try {
  file_->write_at(offset, bytes);
} catch (const Error& error) {
  fail(error.code(), "a temporary file in {}: {}", quote(folder_.native()), error.what());
}

}  // namespace tensorstash::formats
