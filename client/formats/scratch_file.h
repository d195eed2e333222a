#pragma once

#include "client/formats/input.h"
#include "client/formats/output.h"

namespace tensorstash::formats {

/// A file with no name, to write and then read back. Its space is freed however the process ends.
class ScratchFile {
 public:
  explicit ScratchFile(const Path& folder);

  void write_at(uint64_t offset, Bytes bytes);
  /// What has been written so far. It may outlive this object.
  InputFile contents() const { return InputFile(descriptor_path_); }

 private:
  Path folder_;
  Path descriptor_path_;
  std::optional<OutputFile> file_;
};

}  // namespace tensorstash::formats
