#pragma once

#include <optional>
#include <vector>

#include "codec/tensor.h"

namespace tensorstash::tf {

/// The fields of a TensorProto.
enum class TensorField : uint8_t {
  dtype = 1,
  tensor_shape = 2,
  tensor_content = 4,
  float_val = 5,
  double_val = 6,
  int_val = 7,
  string_val = 8,
  scomplex_val = 9,
  int64_val = 10,
  bool_val = 11,
  dcomplex_val = 12,
  half_val = 13,
  variant_val = 15,
  uint32_val = 16,
  uint64_val = 17,
  float8_val = 18,
};

struct Type {
  DType dtype;
  /// In the DataType enum.
  uint8_t number;
  /// Where a TensorProto in the typed form has its values.
  TensorField field;
  /// The most that one value takes there, if it is a varint; 0 if it is its own bytes, or a string.
  uint8_t varint_bytes_max;
};

/// Null if TensorFlow has no such type. Text counts as bytes.
const Type* find_type(DType dtype);
/// Throws Unimplemented for resources and for types that are not known here.
const Type& type_numbered(uint64_t number);

/// A dimension that a spec leaves open.
constexpr uint64_t unknown_size = ~uint64_t{0};

/// Reads a TensorShapeProto, with `unknown_size` for -1. Returns false if the rank is unknown.
bool read_partial_shape(Bytes message, std::vector<uint64_t>& shape);
/// The same for a tensor's, which must be complete.
void read_shape(Bytes message, std::vector<uint64_t>& shape);
/// Writes a TensorShapeProto as field `number`.
void put_shape(uint64_t number, Shape shape, Buffer& out);

/// The bytes of a tensor, not counting the contents of strings. Throws OutOfRange if no element can be so large.
uint64_t fixed_bytes(DType dtype, Shape shape);
/// Throws DataLoss for a bool that is neither 0 nor 1.
void check_values(DType dtype, Bytes data);
/// An integer of at most 64 bits, with its sign extended if it has one.
uint64_t load_integer(DType dtype, const uint8_t* from);

/// A tensor that has been read. Its data lies in what it was read from, or else in `storage`.
struct Value {
  DType dtype = DType::none;
  std::vector<uint64_t> shape;
  Bytes data;
  Buffer storage;

  Tensor tensor() const { return {dtype, shape, data}; }
};

}  // namespace tensorstash::tf
