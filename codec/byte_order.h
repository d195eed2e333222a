#pragma once

#include "codec/bytes.h"
#include "codec/dtype.h"

namespace tensorstash {

/// The size of the groups whose bytes change places between byte orders: a value, or half of a complex one.
/// It is 1 where nothing moves: for single bytes and strings. Throws Unimplemented for a variant, which is opaque.
size_t swap_width(DType dtype);

/// Copies `values` to `to` in the other byte order. `to` is `values.data()` or does not overlap it. Neither needs
/// alignment or slack. Throws InvalidArgument, and writes nothing, if `values` ends in the middle of a value.
void swap_bytes(DType dtype, Bytes values, uint8_t* to);

inline void swap_bytes(DType dtype, MutableBytes values) { swap_bytes(dtype, values, values.data()); }

}  // namespace tensorstash
