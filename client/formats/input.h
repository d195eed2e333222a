#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/formats/compression.h"
#include "system/fd.h"

namespace tensorstash::formats {

using Path = std::filesystem::path;

/// A file to import, or bytes that stand in for one.
class InputFile {
 public:
  struct Mark {
    uint64_t offset = 0;
    bool decompressed = false;
  };

  /// `on_read` is told the size of every read, and may throw to stop the import.
  explicit InputFile(Path path, std::function<void(uint64_t)> on_read = {});
  /// `content` must outlive this object.
  InputFile(Path name, Bytes content) : path_(std::move(name)), size_(content.size()), content_(content) {}

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  /// Fills `out`. Throws DataLoss if the file ends first.
  void read_at(uint64_t offset, MutableBytes out) const {
    read_unreported(offset, out);
    report(out.size());
  }
  /// Its two halves. Any thread may do the first.
  void read_unreported(uint64_t offset, MutableBytes out) const;
  void report(uint64_t bytes) const {
    if (on_read_) on_read_(bytes);
  }
  /// All of the file. It lies in `storage`, unless it was in memory already.
  Bytes read_whole(Buffer& storage) const;
  /// Another file of the same import.
  InputFile open_another(const Path& path) const { return InputFile(path, on_read_); }

  /// Says where the part that is about to be read starts: in the file, or else in what it decompresses to.
  void mark(uint64_t offset, bool decompressed = false) { mark_ = {offset, decompressed}; }
  Mark last_mark() const { return mark_; }
  /// Runs `action`, and puts this file's name and its last mark in front of any Error that names no file yet.
  void locate_errors(const std::function<void()>& action) const;

 private:
  Path path_;
  Fd fd_;
  uint64_t size_ = 0;
  Bytes content_;
  /// The start of a real file, which every format looks at.
  Buffer head_;
  std::function<void(uint64_t)> on_read_;
  Mark mark_;
};

/// Reads a file, or part of one, from start to end. Memory grows with the largest `take` or `peek`, and only as its
/// bytes turn out to exist. What those two return is unaligned, and lasts until the next call that reads.
class Input {
 public:
  /// Without `size`, it reads to the end of the file. Throws DataLoss if the part does not lie within the file.
  explicit Input(InputFile& file, Compression compression = Compression::none, uint64_t offset = 0,
                 std::optional<uint64_t> size = {});
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input();

  /// The next `count` bytes, or all that are left if those are fewer.
  Bytes peek(uint64_t count) {
    if (count > held()) fill(count);
    return buffer_.bytes().subspan(next_, std::min<uint64_t>(count, held()));
  }
  /// These two throw DataLoss if fewer than `count` bytes are left.
  Bytes take(uint64_t count) {
    if (count > held()) require(count);
    next_ += count;
    return buffer_.bytes().subspan(next_ - count, count);
  }
  void skip(uint64_t count);
  /// A compressed stream's checksum has been verified only once this is true.
  bool at_end() { return peek(1).empty(); }

  /// The bytes that have been taken or skipped.
  uint64_t position() const { return dropped_ + next_; }
  /// Errors from here on name this position, or the one so many bytes `ahead`.
  void mark(uint64_t ahead = 0) {
    file_.mark((decompressor_ ? 0 : start_) + position() + ahead, decompressor_ != nullptr);
  }

 private:
  size_t held() const { return buffer_.size() - next_; }
  void fill(uint64_t count);
  void decompress(uint64_t count, uint64_t step);
  void require(uint64_t count);

  InputFile& file_;
  uint64_t start_;
  uint64_t size_ = 0;
  std::unique_ptr<Decompressor> decompressor_;
  /// A decompressor's own input may be read on another thread, so what it has used is reported for it.
  bool feeds_decompressor_ = false;
  bool reads_ahead_ = false;
  Buffer buffer_;
  size_t next_ = 0;
  uint64_t dropped_ = 0;
};

/// `gzip` if the file starts as one, and otherwise `none`.
Compression gzip_or_none(InputFile& file);
/// Up to `count` bytes from the start of what the file decompresses to. None if it does not decompress.
std::string first_bytes(InputFile& file, size_t count, Compression compression = Compression::none);

}  // namespace tensorstash::formats
