#pragma once

#include "codec/tensor.h"

namespace tensorstash::formats {

/// Some neighbouring rows of an array in Fortran order, which has a *run* of values for each place in a row.
struct Transposition {
  /// The first row's value in the first run. It is in a Buffer, whose slack may be read.
  const uint8_t* from;
  /// From one run to the next.
  uint64_t run_bytes;
  uint64_t runs;
  uint64_t rows;
  Shape row_shape;
  uint64_t value_bytes;
  /// Takes the rows in C order.
  uint8_t* to;
};

constexpr uint64_t cache_line_bytes = 64;

/// It is quickest with a cache line or more of each run.
void transpose(const Transposition& job);

}  // namespace tensorstash::formats
