#pragma once

#include <exception>
#include <optional>
#include <string>

#include "client/formats/input.h"
#include "client/formats/output.h"

struct archive;

/// Tar and zip files, through libarchive.
namespace tensorstash::formats {

/// A member's name without "./" in front. Nothing for a folder, a hidden file, or what macOS adds to an archive.
std::optional<std::string_view> content_name(std::string_view member);

/// Owns a handle, and carries exceptions past libarchive, which is C.
class ArchiveHandle {
 public:
  ArchiveHandle(const ArchiveHandle&) = delete;
  ArchiveHandle& operator=(const ArchiveHandle&) = delete;

 protected:
  ArchiveHandle(archive* handle, Code failure_code);
  ~ArchiveHandle();

  /// Throws if `result` is a warning or an error, and otherwise returns it.
  int64_t checked(int64_t result) const;
  /// For callbacks. Returns what `action` does, or -1 if it throws or anything has failed before.
  ssize_t guarded(const std::function<size_t()>& action) noexcept;

  archive* handle() const { return handle_; }

 private:
  archive* handle_;
  Code failure_code_;
  std::exception_ptr failure_;
};

/// Reads a tar file's regular files, plain or gzipped, and marks each.
class TarReader : ArchiveHandle {
 public:
  struct Member {
    /// Lasts until the next member.
    std::string_view name;
    uint64_t size_bytes;
  };

  explicit TarReader(InputFile& file);

  /// Nothing at the end. Throws DataLoss if the file is damaged or lacks the mark that ends an archive.
  std::optional<Member> next();
  /// Appends the member's bytes, only as fast as they turn out to exist.
  void read(const Member& member, Buffer& out);

 private:
  InputFile& file_;
  Compression compression_;
  Input in_;
};

class ArchiveWriter : ArchiveHandle {
 public:
  enum class Kind : uint8_t { tar, zip };

  ArchiveWriter(Kind kind, OutputFile file);
  ~ArchiveWriter();

  /// Starts a member, whose bytes `write` then takes.
  void add(const std::string& name, uint64_t size_bytes);
  void write(Bytes bytes);
  void finish();

 private:
  OutputFile file_;
  bool abandoned_ = false;
};

}  // namespace tensorstash::formats
