#pragma once

#include "codec/tensorflow/types.h"
#include "codec/tensorflow/wire.h"

namespace tensorstash::tf {

/// A typed TensorProto may have fewer values than its shape, and then the last one repeats. TensorFlow never writes
/// that inside another format, where refusing it keeps a small input from standing for a huge tensor.
enum class Repeats : uint8_t { allowed, refused };

/// Throws OutOfRange, before allocating, for a tensor that no element can hold.
void read_tensor_proto(Bytes message, Repeats repeats, Value& out);

/// Where a TensorProto has its values: in tensor_content, or in the field for their dtype.
enum class Layout : uint8_t { content, typed };

// These take tensors whose dtype `find_type` knows.

/// At least the size of the message, found from the dtype's worst case without reading any value.
uint64_t tensor_proto_bound(const Tensor& tensor, Layout layout);
/// Exactly the size of the message.
uint64_t tensor_proto_bytes(const Tensor& tensor, Layout layout);

/// Appends the message, in the other layout if only that one fits in `limit`. If neither does, it throws OutOfRange
/// with the size, and allocates nothing for the values.
void put_tensor_proto(const Tensor& tensor, Layout preferred, Buffer& out, uint64_t limit = message_bytes_max);

}  // namespace tensorstash::tf
