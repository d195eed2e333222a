#pragma once

#include <filesystem>
#include <memory>
#include <set>

#include "client/formats/compression.h"
#include "system/fd.h"

namespace tensorstash::formats {

/// One file of an export.
class OutputFile {
 public:
  OutputFile(Fd fd, Compression compression);

  void write(Bytes bytes);
  /// The bytes given to `write`, before any compression.
  uint64_t position() const { return position_; }
  /// Writes anywhere in a file that is not compressed, at once. It does not move `position`.
  void write_at(uint64_t offset, Bytes bytes);
  /// Must be called last, or the end of the file is lost.
  void finish() { drain(true); }

 private:
  void drain(bool last);

  Fd fd_;
  std::unique_ptr<Compressor> compressor_;
  Buffer pending_;
  Buffer compressed_;
  uint64_t position_ = 0;
  uint64_t stored_ = 0;
};

/// A file or a folder that appears whole, at `publish`, or not at all. Until then it lies in a hidden folder beside it.
class Output {
 public:
  /// Throws AlreadyExists if something is at `target`, unless `force` is set.
  Output(const std::filesystem::path& target, bool force);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  const std::filesystem::path& target() const { return target_; }

  /// Makes the output a single file. Throws InvalidArgument if it is not compressed, and its name says that it is.
  OutputFile file(Compression compression = Compression::none);
  /// These two make it a folder.
  void make_folder();
  OutputFile file_in_folder(const std::filesystem::path& name);

  /// Syncs and renames. Even `force` replaces a folder only if its files are named as this export's are, but for their
  /// numbers.
  void publish();

 private:
  void check_replaceable() const;

  std::filesystem::path target_;
  bool force_;
  std::filesystem::path staging_;
  std::filesystem::path staged_;
  std::set<std::string> name_patterns_;
};

}  // namespace tensorstash::formats
