#include "client/frame_sender.h"

#include <array>
#include <ctime>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

constexpr size_t frame_bytes_target = 1 * limits::MiB;
/// From here on, saving a copy is worth a frame of one's own.
constexpr size_t large_element_bytes = frame_bytes_target / 2;
/// A writer whose frames are all smaller than this never pays for the pipe's pages.
constexpr size_t piped_bytes_min = 128 * limits::KiB;
constexpr int64_t frame_age_max_nanoseconds = 100'000'000;

int64_t coarse_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

FrameSender::FrameSender(std::unique_ptr<Connection> connection, const Fd& pipe_memory)
    : connection_(std::move(connection)) {
  if (pipe_memory) pipe_.emplace(pipe_memory);
  begin_frame(frame_);
  send_by_ = coarse_now() + frame_age_max_nanoseconds;
}

bool FrameSender::may_send(size_t bytes) const {
  return bytes >= large_element_bytes || frame_.size() + bytes >= frame_bytes_target ||
         elements_ + 1 >= frame_elements_max || coarse_now() >= send_by_;
}

void FrameSender::add(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents,
                      uint64_t raw_bytes, std::span<const Tensor> fields) {
  const bool large = raw_bytes >= large_element_bytes;
  const size_t header_bytes_max = schema->serialized().size() + (schema->extent_count() + 3) * varint_bytes_max;
  if (elements_ > 0 && (large || frame_.size() + raw_bytes + header_bytes_max > limits::frame_bytes)) send_frame();
  headers_.put(schema, index, extents, frame_);
  if (large) return send_large(*schema, extents, raw_bytes, fields);
  for (const Tensor& field : fields) frame_.put(field.data);
  ++elements_;
  if (may_send(0)) send_frame();
}

void FrameSender::send_large(const Schema& schema, const uint64_t* extents, uint64_t raw_bytes,
                             std::span<const Tensor> fields) {
  std::vector<ChunkSpan> chunks;
  cut_into_chunks(schema, extents, raw_bytes, chunks);
  size_t payload_bytes = 0;
  for (const ChunkSpan& chunk : chunks) {
    if (payload_bytes >= large_element_bytes &&
        payload_bytes + chunk.size_bytes > frame_bytes_target + 64 * limits::KiB) {
      send_frame();
      payload_bytes = 0;
    }
    for_each_part(schema, extents, chunk, [&](uint32_t field, const Part& part) {
      pieces_.push_back(fields[field].data.subspan(part.offset_bytes, part.size_bytes));
    });
    payload_bytes += chunk.size_bytes;
  }
  send_frame();
}

void FrameSender::check_not_refused() {
  // The daemon speaks out of turn only to refuse.
  if (!connection_->has_input()) return;
  connection_->receive_reply(connection_->receive_header());
  fail(Code::invalid_argument, "malformed frame: the daemon answered a request that was not made");
}

void FrameSender::send_through_pipe(size_t payload_bytes) {
  while (!pipe_->wait_for_room(payload_bytes, std::chrono::milliseconds(50))) {
    check_not_refused();
    connection_->check_patience();
  }
  pipe_->put(frame_.bytes().subspan(sizeof(FrameHeader)));
  for (const Bytes piece : pieces_) pipe_->put(piece);
  connection_->send(std::array{frame_.bytes().first(sizeof(FrameHeader))});
}

void FrameSender::send_frame() {
  check_not_refused();
  size_t following_bytes = 0;
  for (const Bytes piece : pieces_) following_bytes += piece.size();
  const size_t payload_bytes = frame_.size() - sizeof(FrameHeader) + following_bytes;
  if (pipe_ && payload_bytes >= piped_bytes_min) {
    finish_frame(frame_, 0, FrameType::shared, following_bytes);
    send_through_pipe(payload_bytes);
  } else {
    finish_frame(frame_, 0, FrameType::data, following_bytes);
    pieces_.insert(pieces_.begin(), frame_.bytes());
    connection_->send(pieces_);
  }

  pieces_.clear();
  frame_.clear();
  begin_frame(frame_);
  headers_.reset();
  elements_ = 0;
  send_by_ = coarse_now() + frame_age_max_nanoseconds;
}

wire::Reply FrameSender::call(const wire::Request& request) {
  if (elements_ > 0) send_frame();
  return connection_->call(request);
}

}  // namespace tensorstash
