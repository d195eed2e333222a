#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "codec/record_set.h"
#include "codec/segment_format.h"
#include "system/mapping.h"

namespace tensorstash {

struct OpenedSegment {
  /// Not open if the file is gone.
  Fd file;
  uint64_t salt = 0;
  uint64_t records_end = 0;
  std::string definitions;
  uint64_t first_index = 0;
};

/// Finds a version's records in its mapped files, for a client on the daemon's host or for the daemon itself.
/// Segments are opened when they are first needed, and again when they have grown. Thread-safe.
///
/// A version that fits in memory comes from the disk in huge pages, which is the fastest way to read all of it. A
/// larger one would be evicted before its turn came, so there only each batch's records are read, all at once.
class MappedVersion {
 public:
  using SegmentOpener = std::function<OpenedSegment(uint32_t segment)>;

  /// The lock on `index`, which is the lease, lasts as long as this object.
  MappedVersion(const Fd& index, uint64_t length, uint64_t disk_bytes, SegmentOpener open_segment);

  /// Adds the elements to `records`, which keeps their files mapped. Call it under a MappedReads.
  void add_records(std::span<const uint64_t> indices, RecordSet& records);
  /// These two need a MappedReads as well. `holder` keeps the element's segment mapped.
  IndexEntry entry_of(uint64_t index) const;
  Bytes segment_bytes(uint64_t index, RecordSet& holder) {
    return hold_segment(index, entry_of(index), holder).mapping.bytes();
  }
  /// Lets go of a segment whose file is gone, and opens it again if it is needed.
  void forget(uint32_t position);

 private:
  struct Segment {
    explicit Segment(const OpenedSegment& opened);
    bool reaches(IndexEntry entry) const { return entry.head() < mapping.bytes().size(); }

    Mapping mapping;
    Definitions definitions;
  };

  const Segment& hold_segment(uint64_t index, IndexEntry entry, RecordSet& records);
  void read_ahead(std::span<const uint64_t> indices, RecordSet& records);

  const bool fits_in_memory_;
  Mapping index_;
  SegmentOpener open_segment_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const Segment>> segments_;
  /// Positions, in the order in which they were mapped.
  std::deque<uint32_t> mapped_;
};

}  // namespace tensorstash
