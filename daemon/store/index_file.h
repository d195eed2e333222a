#pragma once

#include "codec/segment_format.h"
#include "daemon/store/disk.h"

namespace tensorstash::daemon {

/// Writes index entries, in as few calls as their order allows.
class IndexWriter {
 public:
  IndexWriter(Disk& disk, File file) : disk_(disk), file_(std::move(file)) {}

  const File& file() const { return file_; }
  void set(uint64_t index, IndexEntry entry);
  /// Hands the entries so far to the kernel.
  void write_out();

 private:
  Disk& disk_;
  File file_;
  uint64_t run_start_ = 0;
  Buffer run_;
};

/// Absent if the file ends before it.
IndexEntry read_index_entry(const Fd& index, uint64_t element);

/// Goes on from the checksum of what comes before `more`, which is a multiple of 2 MiB. It starts at 0.
uint64_t extend_checksum(uint64_t checksum, Bytes more);
uint64_t checksum_of_file(const Fd& file);

}  // namespace tensorstash::daemon
