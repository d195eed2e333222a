#pragma once

#include <memory>
#include <vector>

#include "codec/encoder.h"
#include "codec/segment_format.h"
#include "daemon/store/manifest_file.h"

namespace tensorstash::daemon {

/// Appends one catalog's frames to a new segment. After any method has thrown, it may only be destroyed.
class SegmentWriter {
 public:
  using Placed = std::function<void(uint64_t index, IndexEntry entry)>;

  /// `position` is the segment's place in the manifest.
  SegmentWriter(Disk& disk, const Path& folder, uint32_t position, std::shared_ptr<const Catalog> catalog);

  uint32_t position() const { return position_; }
  /// Whether the next frame of `catalog` belongs here, rather than in a new segment.
  bool takes(const Catalog& catalog) const;
  /// From now on it takes only the rest of an element.
  void mark_full() { is_full_ = true; }
  uint64_t definitions_bytes() const { return definitions_.size(); }

  /// Tells how much room there is to spare.
  void set_spare_bytes(uint64_t bytes) { spare_bytes_ = bytes; }
  /// Calls `placed` for each element that the frame completes, and merges those into `summary`.
  void append(const EncodedFrame& frame, const Placed& placed, Summary& summary);
  /// Forgets the chunks of an element that will not be completed.
  void drop_unfinished();

  /// Hands all that was appended to the kernel, where readers can see it.
  void write_out();
  /// Makes every completed element durable.
  void sync();
  /// Adds the second copy of the definitions and the table of contents, and syncs.
  void close();

  /// What a manifest says of the segment, once it has been synced or closed.
  Manifest::Segment describe() const;

 private:
  uint64_t end() const { return written_ + staged_.size(); }
  void put(Bytes bytes);
  void write_block(Bytes bytes);
  void reserve_for(uint64_t size);
  void define(std::span<const uint32_t> ids);
  void place(uint64_t index, uint64_t head, const Placed& placed);
  void append_piece(const EncodedFrame& frame, const EncodedFrame::Piece& piece, const Placed& placed,
                    Summary& summary);

  /// An element that spans frames.
  struct Unfinished {
    std::vector<uint32_t> chunk_sizes;
    std::vector<uint32_t> definitions;
    Summary summary;
  };

  Disk& disk_;
  const uint64_t id_;
  const uint32_t position_;
  const std::shared_ptr<const Catalog> catalog_;
  const File file_;

  Buffer staged_;
  uint64_t written_ = 0;
  uint64_t reserved_ = 0;
  uint64_t spare_bytes_ = 0;
  uint64_t records_end_ = 0;
  uint64_t synced_end_ = 0;
  uint64_t definitions_end_ = 0;
  uint64_t records_ = 0;
  bool is_full_ = false;

  std::vector<bool> defined_;
  Buffer definitions_;
  Contents contents_;
  Summary summary_;
  Unfinished unfinished_;
};

}  // namespace tensorstash::daemon
