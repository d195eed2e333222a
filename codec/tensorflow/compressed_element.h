#pragma once

#include "codec/tensorflow/types.h"

namespace tensorstash::tf {

/// The components of a CompressedElement. Their data lies in this object.
struct Components {
  std::vector<Value> values;
  Buffer payload;
};

/// Reads either layout. Before it allocates for the payload, every component's declared size must agree with its shape,
/// their sum with the size that snappy declares, and that with what so many compressed bytes can hold.
Components read_compressed_element(Bytes message);

/// Appends one in the current layout. Takes dtypes that `find_type` knows, and throws OutOfRange past a limit.
void put_compressed_element(std::span<const Tensor> components, Buffer& out);

/// The size that a raw snappy block declares. Throws DataLoss if the block is too short to hold that much.
uint64_t snappy_block_bytes(Bytes block);

}  // namespace tensorstash::tf
