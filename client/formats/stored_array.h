#pragma once

#include <vector>

#include "codec/schema.h"

namespace tensorstash::formats {

/// How a whole array lies in a .npy, .npz or safetensors file. Its first axis counts elements.
struct StoredArray {
  /// `array`, or `fixed_text` or `fixed_bytes` for NumPy's strings.
  Form form = Form::array;
  DType dtype = DType::none;
  std::vector<uint64_t> shape;
  /// The characters in each string; 1 for numbers.
  uint64_t width = 1;
  bool big_endian = false;
  bool fortran_order = false;

  bool holds_strings() const { return form != Form::array; }
  uint64_t rows() const { return shape.empty() ? 1 : shape.front(); }
  Shape row_shape() const { return Shape(shape).subspan(shape.empty() ? 0 : 1); }

  /// These throw OutOfRange if they overflow.
  uint64_t value_bytes() const { return checked_product(width, item_bytes(dtype)); }
  uint64_t row_bytes() const { return checked_size(row_shape(), value_bytes()); }
  uint64_t size_bytes() const { return checked_size(shape, value_bytes()); }
};

}  // namespace tensorstash::formats
