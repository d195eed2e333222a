#include "daemon/requests/read_stream.h"

#include <algorithm>
#include <climits>

#include "codec/frame.h"
#include "codec/limits.h"

namespace tensorstash::daemon {
namespace {

/// Together these bound what a client that stops reading can make the daemon hold.
constexpr size_t frame_bytes_target = 768 * limits::KiB;
constexpr size_t records_at_once = 32;
/// A worker then goes on to other clients.
constexpr size_t frames_per_turn = 8;
constexpr size_t borrowed_bytes_min = 4 * limits::KiB;
static_assert(2 * (frame_bytes_target / borrowed_bytes_min + 1) < IOV_MAX);

}  // namespace

ReadStream::ReadStream(std::shared_ptr<MappedVersion> version, const wire::Request::Read& request, Fetch fetch)
    : version_(std::move(version)),
      decode_(request.decode()),
      fetch_(std::move(fetch)),
      indices_(request.indices().data(), static_cast<size_t>(request.indices_size())) {
  if (!fetch_) fetched_.count = indices_.size();
  if (!request.has_fields()) return;
  selection_.paths.emplace(request.fields().paths().begin(), request.fields().paths().end());
  for (const wire::Request::Read::Slice& sent : request.fields().slices()) {
    Slice& slice = selection_.slices.emplace_back(Slice{.axis = sent.axis(), .step = sent.step()});
    if (sent.has_start()) slice.start = sent.start();
    if (sent.has_stop()) slice.stop = sent.stop();
  }
}

void ReadStream::fetch() {
  fetched_ = {};
  fetched_ = fetch_(indices_);
}

bool ReadStream::send(const Sink& sink, Buffer& unsent) {
  const MappedReads guard;
  for (size_t frames = 1;; ++frames) {
    const bool last = make_frame(unsent);
    if (!hand_over(sink, unsent) || last || needs_fetch() || frames == frames_per_turn) return last;
  }
}

/// Returns whether it is the last, in which case the reply follows it.
bool ReadStream::make_frame(Buffer& out) {
  out.clear();
  borrowed_.clear();
  borrowed_bytes_ = 0;
  begin_frame(out);
  while (out.size() + borrowed_bytes_ < frame_bytes_target) {
    if (next_chunk_ < end_chunk_) {
      put_chunk(records_.chunks()[next_chunk_++], out);
    } else if (next_record_ < records_.records().size()) {
      put_head(records_.records()[next_record_++], out);
    } else if (!borrowed_.empty() || !load_records()) {  // Loading lets go of what was borrowed.
      break;
    }
  }
  finish_frame(out, 0, FrameType::data, borrowed_bytes_);
  const bool last = indices_.empty() && has_sent_records();
  if (!last) return false;
  wire::Reply reply;
  reply.set_whole(fetched_.copy_is_whole);
  put_control_frame(reply, out);
  return true;
}

/// Leaves in `frame` what the sink did not take, borrowed bytes included. Returns whether that is nothing.
bool ReadStream::hand_over(const Sink& sink, Buffer& frame) const {
  std::vector<Bytes> pieces;
  size_t position = 0;
  for (const Borrowed& chunk : borrowed_) {
    pieces.push_back(frame.bytes().subspan(position, chunk.position - position));
    pieces.push_back(chunk.bytes);
    position = chunk.position;
  }
  pieces.push_back(frame.bytes().subspan(position));

  thread_local Buffer rest;
  rest.clear();
  size_t taken = sink(pieces);
  for (const Bytes piece : pieces) {
    const size_t skipped = std::min(taken, piece.size());
    rest.put(piece.subspan(skipped));
    taken -= skipped;
  }
  std::swap(rest, frame);
  return frame.empty();
}

bool ReadStream::load_records() {
  if (fetched_.count == 0) return false;
  const size_t count = std::min(records_at_once, fetched_.count);
  fetched_.count -= count;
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

void ReadStream::put_chunk(const RecordSet::Chunk& chunk, Buffer& out) {
  if (decode_) {
    records_.decode_flat(chunk, out.extend(chunk.span.size_bytes));
  } else if (chunk.data != nullptr && chunk.size >= borrowed_bytes_min) {
    borrowed_.push_back({out.size(), {chunk.data, chunk.size}});
    borrowed_bytes_ += chunk.size;
  } else if (chunk.data != nullptr) {
    out.put({chunk.data, chunk.size});
  }
}

}  // namespace tensorstash::daemon
