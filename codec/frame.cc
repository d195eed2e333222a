#include "codec/frame.h"

#include <google/protobuf/message_lite.h>

#include "codec/fail.h"

namespace tensorstash {

void FrameHeader::check(size_t most) const {
  if (type != FrameType::control && type != FrameType::data && type != FrameType::shared) {
    fail(Code::invalid_argument, "malformed frame: the peer does not speak the tensorstash protocol");
  }
  if (payload_bytes > most)
    fail(Code::out_of_range, "a frame of {} bytes is over the limit of {}", payload_bytes, most);
}

size_t begin_frame(Buffer& out) {
  const size_t start = out.size();
  out.extend(sizeof(FrameHeader));
  return start;
}

void finish_frame(Buffer& out, size_t start, FrameType type, size_t following_bytes) {
  const size_t payload_bytes = out.size() - start - sizeof(FrameHeader) + following_bytes;
  store(FrameHeader{static_cast<uint32_t>(payload_bytes), type}, out.data() + start);
}

void put_control_frame(const google::protobuf::MessageLite& message, Buffer& out) {
  const size_t start = begin_frame(out);
  message.SerializeWithCachedSizesToArray(out.extend(message.ByteSizeLong()));
  finish_frame(out, start, FrameType::control);
}

void parse_control_frame(Bytes payload, google::protobuf::MessageLite& message) {
  if (!message.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
    fail(Code::invalid_argument, "malformed frame: {} bytes are not a {}", payload.size(), message.GetTypeName());
  }
}

}  // namespace tensorstash
