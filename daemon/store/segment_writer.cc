#include "daemon/store/segment_writer.h"

#include <fcntl.h>

#include <algorithm>

#include "codec/limits.h"
#include "daemon/store/ids.h"
#include "system/random.h"

namespace tensorstash::daemon {
namespace {

/// A segment is closed once it has passed either.
constexpr uint64_t full_bytes = 256 * limits::MiB;
constexpr uint64_t full_records = 4 * limits::MiB;
/// Aligned writes of this size get large folios in the page cache, which make random reads faster. Whole huge pages
/// gain little more, and can cost a fourfold slowdown in virtual machines, which hand such pages back when they are
/// free.
constexpr uint64_t block_bytes = 512 * limits::KiB;
constexpr uint64_t writeback_bytes = 4 * block_bytes;
constexpr uint64_t reserved_bytes_max = 32 * limits::MiB;
/// Near a limit or on a disk that is nearly full, what is reserved ahead would be missed.
constexpr uint64_t spare_share = 64;

}  // namespace

SegmentWriter::SegmentWriter(Disk& disk, const Path& folder, uint32_t position, std::shared_ptr<const Catalog> catalog)
    : disk_(disk),
      id_(random_bits()),
      position_(position),
      catalog_(std::move(catalog)),
      file_(disk.open(folder / segment_file_name(id_))) {
  put_segment_header(catalog_->salt(), staged_);
  records_end_ = end();
}

bool SegmentWriter::takes(const Catalog& catalog) const {
  const bool has_room = !is_full_ && records_end_ < full_bytes && records_ < full_records;
  return &catalog == catalog_.get() && (has_room || !unfinished_.chunk_sizes.empty());
}

void SegmentWriter::append(const EncodedFrame& frame, const Placed& placed, Summary& summary) {
  if (frame.piece) return append_piece(frame, *frame.piece, placed, summary);
  define(frame.definitions);
  const uint64_t start = end();
  put(frame.bytes.bytes());
  for (const EncodedFrame::Record& record : frame.records) place(record.index, start + record.head, placed);
  records_end_ = end();
  summary_.merge(frame.summary);
  summary.merge(frame.summary);
}

void SegmentWriter::append_piece(const EncodedFrame& frame, const EncodedFrame::Piece& piece, const Placed& placed,
                                 Summary& summary) {
  put(frame.bytes.bytes());
  unfinished_.chunk_sizes.insert(unfinished_.chunk_sizes.end(), piece.chunk_sizes.begin(), piece.chunk_sizes.end());
  unfinished_.definitions.insert(unfinished_.definitions.end(), frame.definitions.begin(), frame.definitions.end());
  unfinished_.summary.merge(frame.summary);
  if (piece.metadata.empty()) return;

  const uint64_t chunks_end = end();
  define(unfinished_.definitions);
  const uint64_t head = end();
  Buffer record;
  put_large_record(piece.metadata.bytes(), unfinished_.chunk_sizes, head - chunks_end, catalog_->salt(), record);
  put(record.bytes());
  place(piece.index, head, placed);
  records_end_ = end();
  summary_.merge(unfinished_.summary);
  summary.merge(unfinished_.summary);
  unfinished_ = {};
}

void SegmentWriter::drop_unfinished() {
  if (unfinished_.chunk_sizes.empty()) return;
  unfinished_ = {};
  if (written_ > records_end_) {
    disk_.truncate(file_, records_end_);
    written_ = records_end_;
  }
  staged_.resize(records_end_ - written_);
}

void SegmentWriter::define(std::span<const uint32_t> ids) {
  for (const uint32_t id : ids) {
    if (id >= defined_.size()) defined_.resize(id + 1);
    if (defined_[id]) continue;
    defined_[id] = true;
    definitions_.put(catalog_->entry(id));
    put(catalog_->entry(id));
  }
}

void SegmentWriter::place(uint64_t index, uint64_t head, const Placed& placed) {
  placed(index, IndexEntry(position_, head, contents_.last_head()));
  contents_.add(index, head);
  ++records_;
}

void SegmentWriter::put(Bytes bytes) {
  while (!bytes.empty()) {
    const Bytes part = bytes.first(std::min(bytes.size(), block_bytes - end() % block_bytes));
    bytes = bytes.subspan(part.size());
    const bool whole_block = part.size() == block_bytes;
    if (!whole_block) staged_.put(part);
    if (!whole_block && end() % block_bytes != 0) continue;
    write_block(whole_block ? part : staged_.bytes());
    staged_.clear();
  }
}

void SegmentWriter::write_block(Bytes bytes) {
  reserve_for(written_ + bytes.size());
  disk_.write(file_, written_, bytes);
  written_ += bytes.size();
  if (written_ % writeback_bytes != 0) return;
  // Start the disk on it now, so that a sync has little left to wait for. Failures show in that sync.
  ::sync_file_range(file_.fd.get(), static_cast<off_t>(written_ - writeback_bytes), writeback_bytes,
                    SYNC_FILE_RANGE_WRITE);
}

/// Writing into reserved space takes half the time. If there is too little, the write itself reports it in due course.
void SegmentWriter::reserve_for(uint64_t size) {
  if (size <= reserved_) return;
  reserved_ = size + std::min({size, reserved_bytes_max, spare_bytes_ / spare_share});
  if (::fallocate(file_.fd.get(), 0, static_cast<off_t>(written_), static_cast<off_t>(reserved_ - written_)) != 0) {
    disk_.truncate(file_, written_);
  }
}

void SegmentWriter::write_out() {
  disk_.write(file_, written_, staged_.bytes());
  written_ = end();
  staged_.clear();
}

void SegmentWriter::sync() {
  if (synced_end_ == records_end_) return;
  write_out();
  disk_.sync(file_);
  synced_end_ = records_end_;
}

void SegmentWriter::close() {
  drop_unfinished();
  put(definitions_.bytes());
  definitions_end_ = end();
  Buffer footer;
  contents_.put(summary_, catalog_->salt(), footer);
  put_segment_trailer(records_end_, definitions_end_, footer);
  put(footer.bytes());
  write_out();
  if (reserved_ > end()) disk_.truncate(file_, end());
  disk_.sync(file_);
}

Manifest::Segment SegmentWriter::describe() const {
  Manifest::Segment segment;
  segment.set_id(id_);
  segment.set_salt(catalog_->salt());
  segment.set_records_end(records_end_);
  segment.set_elements(records_);
  if (definitions_end_ != 0) {
    segment.set_definitions_end(definitions_end_);
    segment.set_size(end());
  } else {
    segment.set_definitions(std::string(text_of(definitions_.bytes())));
  }
  return segment;
}

}  // namespace tensorstash::daemon
