#include "daemon/server/read_stream.h"

#include <algorithm>

#include "codec/frame.h"
#include "codec/limits.h"

namespace tensorstash::daemon {
namespace {

/// Together these bound what a client that stops reading can make the daemon hold.
constexpr size_t frame_bytes_target = 768 * limits::KiB;
constexpr size_t records_at_once = 32;

}  // namespace

ReadStream::ReadStream(std::shared_ptr<MappedVersion> version, const wire::Request::Read& request)
    : version_(std::move(version)),
      decode_(request.decode()),
      indices_(request.indices().data(), static_cast<size_t>(request.indices_size())) {
  if (!request.has_fields()) return;
  selection_.paths.emplace(request.fields().paths().begin(), request.fields().paths().end());
  for (const wire::Request::Read::Slice& sent : request.fields().slices()) {
    Slice& slice = selection_.slices.emplace_back(Slice{.axis = sent.axis(), .step = sent.step()});
    if (sent.has_start()) slice.start = sent.start();
    if (sent.has_stop()) slice.stop = sent.stop();
  }
}

bool ReadStream::next_frame(Buffer& out) {
  const MappedReads guard;
  const size_t start = begin_frame(out);
  bool more = true;
  while (more && out.size() - start < frame_bytes_target) {
    if (next_chunk_ < end_chunk_) {
      put_chunk(records_.chunks()[next_chunk_++], out);
    } else if (next_record_ < records_.records().size()) {
      put_head(records_.records()[next_record_++], out);
    } else {
      more = load_records();
    }
  }
  finish_frame(out, start, FrameType::data);
  return indices_.empty() && next_record_ == records_.records().size() && next_chunk_ == end_chunk_;
}

bool ReadStream::load_records() {
  if (indices_.empty()) return false;
  const size_t count = std::min(records_at_once, indices_.size());
  records_.reset(selection_);
  version_->add_records(indices_.first(count), records_);
  indices_ = indices_.subspan(count);
  next_record_ = next_chunk_ = end_chunk_ = 0;
  return true;
}

void ReadStream::put_head(const RecordSet::Record& record, Buffer& out) {
  end_chunk_ = record.end_chunk;
  if (decode_) {
    headers_.put(records_.schemas()[record.schema], record.index, records_.extents().data() + record.first_extent, out);
  } else {
    out.put_varint(record.segment);
    out.put(records_.entry_of(record));
  }
}

void ReadStream::put_chunk(const RecordSet::Chunk& chunk, Buffer& out) const {
  if (decode_) {
    records_.decode_flat(chunk, out.extend(chunk.span.size_bytes));
  } else if (chunk.data != nullptr) {
    out.put({chunk.data, chunk.size});
  }
}

}  // namespace tensorstash::daemon
