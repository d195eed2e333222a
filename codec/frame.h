#pragma once

#include "codec/bytes.h"

namespace google::protobuf {
class MessageLite;
}

namespace tensorstash {

constexpr uint32_t protocol_version = 1;

/// A frame is its payload's length and its type, each a uint32, then the payload.
enum class FrameType : uint32_t {
  control = 0x4354'5354,  ///< "TSTC": a Request or a Reply.
  data = 0x4454'5354,     ///< "TSTD": elements or records.
  shared = 0x5354'5354,   ///< "TSTS": elements, whose payload is in the writer's SharedPipe and not on the socket.
};

struct FrameHeader {
  uint32_t payload_bytes = 0;
  FrameType type = FrameType::control;

  /// Throws InvalidArgument for an unknown type, and OutOfRange for a payload longer than `most`.
  void check(size_t most) const;
};
static_assert(sizeof(FrameHeader) == 8);

/// Starts a frame at the end of `out`. Append its payload, then pass the result to `finish_frame`.
size_t begin_frame(Buffer& out);
/// `following_bytes` counts payload that is sent from elsewhere, right after `out`.
void finish_frame(Buffer& out, size_t start, FrameType type, size_t following_bytes = 0);

void put_control_frame(const google::protobuf::MessageLite& message, Buffer& out);
/// Throws InvalidArgument if it is malformed.
void parse_control_frame(Bytes payload, google::protobuf::MessageLite& message);

}  // namespace tensorstash
