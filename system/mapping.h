#pragma once

#include "codec/bytes.h"
#include "system/fd.h"

namespace tensorstash {

/// Memory that is aligned to this can use huge pages, and so can the page cache.
constexpr size_t huge_page_bytes = size_t{2} << 20;

/// A read-only mapping of a file's start, with `slack_bytes` readable behind it. It keeps the file open and its locks
/// held, without using a descriptor. Read it only while a MappedReads is alive on the same thread.
class Mapping {
 public:
  /// Maps at most `bytes`, and less if the file is shorter.
  Mapping(const Fd& file, uint64_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  Bytes bytes() const { return bytes_; }

  /// Tells the kernel how much to read from the disk when a page is missing: a huge page or two, or that page alone.
  enum class Reads : uint8_t { everything, scattered };
  void expect(Reads reads) const;

 private:
  void* reserved_ = nullptr;
  size_t reserved_bytes_ = 0;
  Bytes bytes_;
};

/// Has the kernel start reading these bytes of a mapping from the disk, and does not wait.
void start_reading(Bytes mapped);

/// While one is alive, a mapped page that was cut off or cannot be read gives this thread zeros instead of SIGBUS,
/// and so fails its checksum. The zeros stay until the file is mapped again.
class MappedReads {
 public:
  MappedReads();
  MappedReads(const MappedReads&) = delete;
  MappedReads& operator=(const MappedReads&) = delete;
  ~MappedReads();
};

}  // namespace tensorstash
