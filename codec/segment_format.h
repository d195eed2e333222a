#pragma once

#include <functional>
#include <optional>

#include "codec/bytes.h"
#include "codec/summary.h"

// A segment is a header, then entries. A closed one goes on with a second copy of its definitions, its table of
// contents and a trailer. An index file is one IndexEntry for each element.

namespace tensorstash {

/// Covers every file of a store.
constexpr uint16_t format_version = 1;

constexpr size_t segment_header_bytes = 16;
void put_segment_header(uint64_t salt, Buffer& out);

constexpr size_t segment_trailer_bytes = 16;
void put_segment_trailer(uint64_t records_end, uint64_t definitions_end, Buffer& out);

/// Where an element's record is. All zeros means nowhere.
class IndexEntry {
 public:
  static constexpr uint32_t segments_max = 1U << 22;

  explicit IndexEntry(uint64_t bits) : bits_(bits) {}
  /// `previous_head` is where the record before it in the segment starts, or 0.
  IndexEntry(uint32_t segment, uint64_t head, uint64_t previous_head);

  uint64_t bits() const { return bits_; }
  bool present() const { return bits_ != 0; }
  /// A position in the manifest's list.
  uint32_t segment() const { return static_cast<uint32_t>(bits_ >> 42); }
  uint64_t head() const { return (bits_ >> 8) & ((uint64_t{1} << 34) - 1); }
  /// For reading ahead: the distance back to the previous record, rounded up. It covers a large element's chunks,
  /// and is a fair guess at a small element's size.
  uint64_t reach() const { return (8 + (bits_ & 7)) << ((bits_ >> 3) & 31); }

 private:
  uint64_t bits_;
};

using RecordVisitor = std::function<void(uint64_t index, uint64_t head)>;

/// Builds a segment's table of contents, at a byte or two for each record.
class Contents {
 public:
  void add(uint64_t index, uint64_t head);
  uint64_t last_head() const { return last_head_; }
  /// Appends the entry.
  void put(const Summary& summary, uint64_t salt, Buffer& out) const;

  /// Visits the records listed in the entry that `bytes` starts with. Throws DataLoss if it is damaged.
  static void read(Bytes bytes, uint64_t salt, const RecordVisitor& visit);

 private:
  Buffer records_;
  uint64_t last_head_ = 0;
  uint64_t next_index_ = 0;
};

/// Walks a segment's entries from its start, and finds its way past damage. Visits every record and appends every
/// definition whose checksum holds. Returns whether that was all of them.
bool scan_segment(Bytes segment, uint64_t salt, const RecordVisitor& visit, Buffer& definitions);

/// Whether `bytes` is nothing but definitions whose checksums hold.
bool are_sound_definitions(Bytes bytes, uint64_t salt);

/// Wraps a small file's content with the format version and a checksum.
Buffer wrap_file(Bytes content);
/// Gives nothing for a damaged file. Throws Unimplemented for a sound one of a newer format.
std::optional<Bytes> unwrap_file(Bytes file);

}  // namespace tensorstash
