#include "client/formats/input.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/formats/read_ahead.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

/// Reads start small, for those who only want a header, and grow to what stays in the processor's cache.
constexpr uint64_t step_bytes_min = 4 * limits::KiB;
constexpr uint64_t step_bytes_max = 256 * limits::KiB;
/// A stream that has given this much is worth a thread.
constexpr uint64_t read_ahead_after_bytes = 512 * limits::KiB;

struct LocatedError : Error {
  using Error::Error;
};

[[noreturn]] void fail_short(uint64_t needed, uint64_t left) {
  fail(Code::data_loss, "the file is cut short: {} bytes are needed where {} are left", needed, left);
}

}  // namespace

InputFile::InputFile(Path path, std::function<void(uint64_t)> on_read) try
    : path_(std::move(path)), fd_(Fd::open(path_, O_RDONLY | O_NONBLOCK)), on_read_(std::move(on_read)) {
  struct stat status {};
  if (::fstat(fd_.get(), &status) != 0) fail_errno("look at " + quote(path_.native()));
  size_ = static_cast<uint64_t>(status.st_size);
  if (!S_ISREG(status.st_mode)) {
    fail(Code::invalid_argument, "{} is not a regular file, so it cannot be imported", quote(path_.native()));
  }
  const uint64_t count = std::min(size_, step_bytes_min);
  read_unreported(0, {head_.extend(count), count});
  content_ = head_.bytes();
} catch (const Error& error) {
  throw LocatedError(error.code(), error.what());
}

void InputFile::read_unreported(uint64_t offset, MutableBytes out) const {
  if (offset > size_ || out.size() > size_ - offset) fail_short(out.size(), size_ - std::min(offset, size_));
  if (offset + out.size() <= content_.size()) {
    std::copy_n(content_.data() + offset, out.size(), out.data());
    return;
  }
  if (const size_t got = fd_.read_at(offset, out); got < out.size()) fail_short(out.size(), got);
}

Bytes InputFile::read_whole(Buffer& storage) const {
  if (content_.size() == size_) return content_;
  storage.resize(size_);
  read_at(0, {storage.data(), storage.size()});
  return storage.bytes();
}

void InputFile::locate_errors(const std::function<void()>& action) const try { action(); } catch (const LocatedError&) {
  throw;
} catch (const Error& error) {
  throw LocatedError(error.code(), fmt::format("{}, at offset {}{}: {}", quote(path_.native()), mark_.offset,
                                               mark_.decompressed ? " after decompressing" : "", error.what()));
}

Input::Input(InputFile& file, Compression compression, uint64_t offset, std::optional<uint64_t> size)
    : file_(file), start_(offset) {
  const uint64_t left = file.size() - std::min(offset, file.size());
  size_ = size.value_or(left);
  if (offset > file.size() || size_ > left) fail_short(size_, left);
  if (compression != Compression::none) {
    auto compressed = std::make_unique<Input>(file, Compression::none, offset, size_);
    compressed->feeds_decompressor_ = true;
    decompressor_ = make_decompressor(compression, std::move(compressed));
  }
  buffer_.reserve(0);
}

Input::~Input() = default;

void Input::fill(uint64_t count) {
  if (!decompressor_ && dropped_ + buffer_.size() == size_) return;
  std::memmove(buffer_.data(), buffer_.data() + next_, held());
  buffer_.resize(held());
  dropped_ += std::exchange(next_, 0);
  const uint64_t step = std::clamp(dropped_, step_bytes_min, step_bytes_max);
  if (decompressor_) return decompress(count, step);
  const uint64_t offset = dropped_ + held();
  const uint64_t wanted = std::min(std::max(count - held(), step), size_ - offset);
  file_.read_unreported(start_ + offset, {buffer_.extend(wanted), wanted});
  if (!feeds_decompressor_) file_.report(wanted);
}

void Input::decompress(uint64_t count, uint64_t step) {
  if (!reads_ahead_ && dropped_ >= read_ahead_after_bytes) {
    reads_ahead_ = true;
    decompressor_ = read_ahead(std::move(decompressor_));
  }
  // `count` may be a lie, so the buffer at most doubles for each piece that arrives.
  while (held() < count) {
    const uint64_t used = decompressor_->position();
    if (!decompressor_->read(std::max(step, std::min<uint64_t>(count - held(), held())), buffer_)) break;
    file_.report(decompressor_->position() - used);
  }
}

void Input::require(uint64_t count) {
  if (!decompressor_ && count > size_ - position()) fail_short(count, size_ - position());
  fill(count);
  if (count > held()) fail_short(count, held());
}

void Input::skip(uint64_t count) {
  for (uint64_t left = count; left > 0;) {
    const uint64_t got = peek(std::min(left, std::max<uint64_t>(held(), step_bytes_max))).size();
    if (got == 0) fail_short(count, count - left);
    next_ += got;
    left -= got;
  }
}

Compression gzip_or_none(InputFile& file) {
  return first_bytes(file, 3) == "\x1f\x8b\x08" ? Compression::gzip : Compression::none;
}

std::string first_bytes(InputFile& file, size_t count, Compression compression) try {
  if (compression == Compression::none) {
    std::string start(std::min<uint64_t>(count, file.size()), '\0');
    file.read_at(0, {reinterpret_cast<uint8_t*>(start.data()), start.size()});
    return start;
  }
  return std::string(text_of(Input(file, compression).peek(count)));
} catch (const Error& error) {
  if (error.code() != Code::data_loss) throw;
  return {};
}

}  // namespace tensorstash::formats
