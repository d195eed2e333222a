#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codec/chunk.h"
#include "codec/chunking.h"
#include "codec/entry.h"
#include "codec/stream.h"
#include "codec/window.h"

namespace tensorstash {

/// What a read asks for.
struct Selection {
  /// Each with all that is below it. Everything, if unset.
  std::optional<std::vector<std::string>> paths;
  /// If there are any, only these parts of the fields at those paths.
  std::vector<Slice> slices;
};

/// The one decoder. Adding a record verifies its metadata and declared sizes, so that the caller can then allocate;
/// decoding a chunk verifies its payload. Failures are DataLoss and name the element.
/// Chunks that hold nothing selected are left out, untouched. Different threads may decode different chunks.
class RecordSet {
 public:
  struct Record {
    uint64_t index = 0;
    uint32_t segment = 0;
    /// A position in `schemas()`.
    uint32_t schema = 0;
    size_t first_extent = 0;
    /// Counts the fields of all records before it.
    size_t first_field = 0;
    size_t first_chunk = 0;
    size_t end_chunk = 0;
    /// Null if the chunks are uncompressed.
    const Definitions* definitions = nullptr;
    size_t copy_offset = 0;
    size_t copy_bytes = 0;
  };
  struct Chunk {
    size_t record = 0;
    uint32_t ordinal = 0;
    ChunkSpan span;
    /// Its entry, or its uncompressed bytes; null for the chunk that ends a small record.
    const uint8_t* data = nullptr;
    size_t size = 0;
  };
  /// Gives the frame that holds the next header, entry or chunk. Frames must live as long as the set.
  using NextFrame = std::function<ByteReader&()>;

  /// Empties the set, but keeps its capacity.
  void reset(const Selection& selection = {});
  /// Holds on to what the records point into.
  void keep(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }

  /// The record that should be at `head` in a segment's bytes.
  void add_stored(uint64_t index, uint32_t segment, Bytes bytes, uint64_t head, const Definitions& definitions);
  /// A record's entry, then the entries of its selected chunks.
  void add_sent(uint64_t index, const NextFrame& next, const Definitions& definitions);
  /// Call it before each reply's uncompressed elements, since their headers number schemas afresh.
  void begin_reply() { reply_schemas_.clear(); }
  /// A header, then the raw bytes of its selected chunks.
  void add_uncompressed(uint64_t index, const NextFrame& next);

  const std::vector<Record>& records() const { return records_; }
  const std::vector<Chunk>& chunks() const { return chunks_; }
  /// Equal schemas may appear more than once.
  const std::vector<std::shared_ptr<const Schema>>& schemas() const { return schemas_; }
  const std::vector<uint64_t>& extents() const { return extents_; }
  bool selects_everything() const { return !selection_.paths; }
  size_t field_count() const { return field_count_; }
  /// The verified copy of a record's own entry.
  Bytes entry_of(const Record& record) const { return copies_.bytes().subspan(record.copy_offset, record.copy_bytes); }

  /// Is shown a field's position, an offset into it, and the verified bytes from there.
  using Observer = std::function<void(uint32_t, uint64_t, Bytes)>;
  /// Decodes into the fields: `field_data[record.first_field + position]` is where one starts, or null to skip it.
  /// An observer sees the skipped fields too.
  void decode(const Chunk& chunk, uint8_t* const* field_data, Stores stores = Stores::cached,
              const Observer& observer = {}) const;
  /// Decodes to `chunk.span.size_bytes` bytes in a row.
  void decode_flat(const Chunk& chunk, uint8_t* out) const;

 private:
  template <typename ChunkAt>
  void add_entry(uint64_t index, const Entry& entry, const Definitions& definitions, ChunkAt chunk_at);
  Record& begin_record(uint64_t index, uint32_t schema, size_t first_extent, uint64_t raw_bytes);
  uint32_t position_of(const std::shared_ptr<const Schema>& schema);
  bool selects(const Record& record, const ChunkSpan& span);
  void check_sizes(const Chunk& chunk, Bytes body) const;
  void decode_parts(const Chunk& chunk, std::span<const PartToDecode> parts) const;

  Selection selection_;
  /// For each schema so far, which fields are selected; unused if all are.
  std::vector<std::vector<bool>> selected_;
  std::vector<Record> records_;
  std::vector<Chunk> chunks_;
  std::vector<std::shared_ptr<const Schema>> schemas_;
  std::vector<std::shared_ptr<const Schema>> reply_schemas_;
  std::vector<uint64_t> extents_;
  size_t field_count_ = 0;
  /// Records' own entries are verified and read as copies, since a mapped file can change at any time.
  Buffer copies_;
  std::vector<ChunkSpan> spans_;
  std::vector<std::shared_ptr<const void>> owners_;
};

}  // namespace tensorstash
