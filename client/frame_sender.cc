#include "client/frame_sender.h"

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

constexpr size_t frame_bytes_target = 1 * limits::MiB;
/// An element of this size gets frames of its own.
constexpr size_t large_element_bytes = frame_bytes_target / 2;
/// Leaves room for a header and a few small fields beside the largest chunk.
constexpr size_t large_frame_bytes = limits::chunk_bytes + 64 * limits::KiB;
constexpr std::chrono::milliseconds frame_age_max{100};

}  // namespace

FrameSender::FrameSender(std::unique_ptr<Connection> connection, const Fd& pipe_memory)
    : connection_(std::move(connection)) {
  if (pipe_memory) pipe_.emplace(pipe_memory);
  begin_frame(frame_);
  send_by_ = CoarseClock::now() + frame_age_max;
}

bool FrameSender::may_send(size_t bytes) const {
  return bytes >= large_element_bytes || payload_bytes_ + bytes >= frame_bytes_target ||
         elements_ + 1 >= frame_elements_max || (pipe_ && !pipe_->has_room(bytes)) || CoarseClock::now() >= send_by_;
}

void FrameSender::add(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents,
                      uint64_t raw_bytes, std::span<const Tensor> fields) {
  const bool large = raw_bytes >= large_element_bytes;
  const size_t header_bytes_max = schema->serialized().size() + (schema->extent_count() + 3) * varint_bytes_max;
  if (elements_ > 0 && (large || payload_bytes_ + raw_bytes + header_bytes_max > limits::frame_bytes)) send_frame();
  header_.clear();
  headers_.put(schema, index, extents, header_);
  copy(header_.bytes());
  if (large) return send_large(*schema, extents, raw_bytes, fields);
  for (const Tensor& field : fields) copy(field.data);
  ++elements_;
  if (may_send(0)) send_frame();
}

void FrameSender::send_large(const Schema& schema, const uint64_t* extents, uint64_t raw_bytes,
                             std::span<const Tensor> fields) {
  std::vector<ChunkSpan> chunks;
  cut_into_chunks(schema, extents, raw_bytes, chunks);
  for (const ChunkSpan& chunk : chunks) {
    if (payload_bytes_ >= large_element_bytes && payload_bytes_ + chunk.size_bytes > large_frame_bytes) send_frame();
    for_each_part(schema, extents, chunk, [&](uint32_t field, const Part& part) {
      lend(fields[field].data.subspan(part.offset_bytes, part.size_bytes));
    });
  }
  send_frame();
}

void FrameSender::copy(Bytes bytes) {
  payload_bytes_ += bytes.size();
  if (!pipe_) return frame_.put(bytes);
  while (!pipe_->wait_for_room(bytes.size(), std::chrono::milliseconds(50))) {
    check_not_refused();
    connection_->check_patience();
  }
  pipe_->put(bytes);
}

void FrameSender::lend(Bytes bytes) {
  if (pipe_) return copy(bytes);
  payload_bytes_ += bytes.size();
  pieces_.push_back(bytes);
}

void FrameSender::check_not_refused() {
  // The daemon speaks out of turn only to refuse.
  if (!connection_->has_input()) return;
  connection_->receive_reply(connection_->receive_header());
  fail(Code::invalid_argument, "malformed frame: the daemon answered a request that was not made");
}

void FrameSender::send_frame() {
  check_not_refused();
  const size_t following_bytes = payload_bytes_ - (frame_.size() - sizeof(FrameHeader));
  finish_frame(frame_, 0, pipe_ ? FrameType::shared : FrameType::data, following_bytes);
  pieces_.insert(pieces_.begin(), frame_.bytes());
  connection_->send(pieces_);

  payload_bytes_ = 0;
  pieces_.clear();
  frame_.clear();
  begin_frame(frame_);
  headers_.reset();
  elements_ = 0;
  send_by_ = CoarseClock::now() + frame_age_max;
}

void FrameSender::push() {
  if (elements_ > 0) send_frame();
}

wire::Reply FrameSender::call(const wire::Request& request) {
  push();
  return connection_->call(request);
}

}  // namespace tensorstash
