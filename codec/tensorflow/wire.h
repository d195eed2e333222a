#pragma once

#include "codec/bytes.h"
#include "codec/fail.h"

/// TensorFlow's formats, as bytes. Readers throw DataLoss for anything malformed.
///
/// Messages are read where they lie and not through generated classes, which would copy every tensor, allocate before
/// anything is checked, and clash with TensorFlow's own in a process that has both.
namespace tensorstash::tf {

/// Protobuf's limit.
constexpr uint64_t message_bytes_max = 0x7fff'ffff;

enum class WireType : uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

/// One field of a protobuf message.
struct WireField {
  uint64_t number = 0;
  WireType type = WireType::varint;
  /// What follows the tag, and any length.
  Bytes payload;

  uint64_t integer() const {
    expect(WireType::varint);
    return ByteReader(payload).varint();
  }
  /// A string or a message.
  Bytes sized() const {
    expect(WireType::sized);
    return payload;
  }
  /// The numbers of a repeated field, packed or not.
  template <typename Visit>
  void for_each_varint(Visit visit) const {
    if (type != WireType::sized) expect(WireType::varint);
    for (ByteReader in(payload); !in.empty();) visit(in.varint());
  }
  Bytes fixed_values(size_t width) const {
    if (type != WireType::sized) expect(width == 4 ? WireType::fixed32 : WireType::fixed64);
    if (payload.size() % width != 0) fail(Code::data_loss, "protobuf field {} ends inside a number", number);
    return payload;
  }

  void expect(WireType expected) const {
    if (type != expected) fail(Code::data_loss, "protobuf field {} has the wrong wire type", number);
  }
};

inline WireField read_field(ByteReader& in) {
  const uint64_t tag = in.varint();
  WireField field{.number = tag >> 3, .type = static_cast<WireType>(tag & 7)};
  if (field.number == 0) fail(Code::data_loss, "a protobuf field has the number 0");
  switch (field.type) {
    case WireType::varint:
      field.payload = in.rest();
      in.varint();
      field.payload = field.payload.first(field.payload.size() - in.remaining());
      return field;
    case WireType::fixed64:
    case WireType::fixed32:
      field.payload = in.take(field.type == WireType::fixed64 ? 8 : 4);
      return field;
    case WireType::sized:
      field.payload = in.sized();
      return field;
  }
  fail(Code::data_loss, "protobuf field {} has the unknown wire type {}", field.number, tag & 7);
}

template <typename Visit>
void for_each_field(Bytes message, Visit visit) {
  for (ByteReader in(message); !in.empty();) visit(read_field(in));
}

inline void put_integer(uint64_t number, uint64_t value, Buffer& out) {
  out.put_varint(number << 3);
  out.put_varint(value);
}

/// The tag and length of a field whose `size` bytes follow.
inline void put_sized_header(uint64_t number, uint64_t size, Buffer& out) {
  out.put_varint(number << 3 | static_cast<uint8_t>(WireType::sized));
  out.put_varint(size);
}

inline void put_sized(uint64_t number, Bytes payload, Buffer& out) {
  put_sized_header(number, payload.size(), out);
  out.put(payload);
}

/// What `put_sized` writes for a payload of `size` bytes.
constexpr uint64_t sized_field_bytes(uint64_t number, uint64_t size) {
  return varint_bytes(number << 3) + varint_bytes(size) + size;
}

/// Throws OutOfRange, naming `what` and its size, if protobuf could not read so large a message.
inline void check_message_bytes(std::string_view what, uint64_t size, uint64_t limit = message_bytes_max) {
  if (size > limit) fail(Code::out_of_range, "{} of {} bytes is over protobuf's limit of {}", what, size, limit);
}

}  // namespace tensorstash::tf
