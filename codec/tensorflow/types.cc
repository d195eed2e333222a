#include "codec/tensorflow/types.h"

#include <algorithm>

#include "codec/limits.h"
#include "codec/tensorflow/wire.h"

namespace tensorstash::tf {
namespace {

// A negative number always takes ten bytes.
constexpr auto types = [] {
  using enum TensorField;
  return std::to_array<Type>({
      {DType::float32, 1, float_val, 0},
      {DType::float64, 2, double_val, 0},
      {DType::int32, 3, int_val, 10},
      {DType::uint8, 4, int_val, 2},
      {DType::int16, 5, int_val, 10},
      {DType::int8, 6, int_val, 10},
      {DType::bytes, 7, string_val, 0},
      {DType::complex64, 8, scomplex_val, 0},
      {DType::int64, 9, int64_val, 10},
      {DType::boolean, 10, bool_val, 1},
      {DType::qint8, 11, int_val, 10},
      {DType::quint8, 12, int_val, 2},
      {DType::qint32, 13, int_val, 10},
      {DType::bfloat16, 14, half_val, 3},
      {DType::qint16, 15, int_val, 10},
      {DType::quint16, 16, int_val, 3},
      {DType::uint16, 17, int_val, 3},
      {DType::complex128, 18, dcomplex_val, 0},
      {DType::float16, 19, half_val, 3},
      {DType::variant, 21, variant_val, 0},
      {DType::uint32, 22, uint32_val, 5},
      {DType::uint64, 23, uint64_val, 10},
      {DType::float8_e5m2, 24, float8_val, 0},
      {DType::float8_e4m3fn, 25, float8_val, 0},
      {DType::float8_e4m3fnuz, 26, float8_val, 0},
      {DType::float8_e4m3b11fnuz, 27, float8_val, 0},
      {DType::float8_e5m2fnuz, 28, float8_val, 0},
      {DType::int4, 29, int_val, 10},
      {DType::uint4, 30, int_val, 1},
  });
}();
constexpr uint64_t resource_number = 20;

// The fields of a TensorShapeProto, and of each dimension.
constexpr uint64_t dim_field = 2;
constexpr uint64_t unknown_rank_field = 3;
constexpr uint64_t size_field = 1;

uint64_t read_dimension(Bytes message) {
  uint64_t size = 0;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == size_field) size = field.integer();
  });
  if (static_cast<int64_t>(size) < -1) fail(Code::data_loss, "a dimension is {}", static_cast<int64_t>(size));
  return size;
}

uint64_t dimension_bytes(uint64_t size) { return size == 0 ? 0 : 1 + varint_bytes(size); }

}  // namespace

const Type* find_type(DType dtype) {
  const auto* const found = std::ranges::find(types, dtype == DType::text ? DType::bytes : dtype, &Type::dtype);
  return found == types.end() ? nullptr : found;
}

const Type& type_numbered(uint64_t number) {
  const auto* const found = std::ranges::find(types, number, &Type::number);
  if (found != types.end()) return *found;
  if (number == 0) fail(Code::data_loss, "a tensor has no dtype");
  if (number == resource_number) fail(Code::unimplemented, "a resource lives in its process, and cannot be stored");
  fail(Code::unimplemented, "TensorFlow's dtype number {} is not supported", number);
}

bool read_partial_shape(Bytes message, std::vector<uint64_t>& shape) {
  bool known = true;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == unknown_rank_field) known = field.integer() == 0;
    if (field.number != dim_field) return;
    if (shape.size() == limits::rank) fail(Code::out_of_range, "a rank is over the limit of {}", limits::rank);
    shape.push_back(read_dimension(field.sized()));
  });
  return known;
}

void read_shape(Bytes message, std::vector<uint64_t>& shape) {
  if (!read_partial_shape(message, shape) || std::ranges::find(shape, unknown_size) != shape.end()) {
    fail(Code::data_loss, "a tensor's shape is not fully known");
  }
}

void put_shape(uint64_t number, Shape shape, Buffer& out) {
  uint64_t total = 0;
  for (const uint64_t size : shape) total += sized_field_bytes(dim_field, dimension_bytes(size));
  put_sized_header(number, total, out);
  for (const uint64_t size : shape) {
    put_sized_header(dim_field, dimension_bytes(size), out);
    if (size != 0) put_integer(size_field, size, out);
  }
}

uint64_t fixed_bytes(DType dtype, Shape shape) {
  const uint64_t size = checked_size(shape, is_string(dtype) && !shape.empty() ? sizeof(uint32_t) : item_bytes(dtype));
  check_element_bytes(size);
  return size;
}

void check_values(DType dtype, Bytes data) {
  if (dtype != DType::boolean) return;
  uint8_t bits = 0;
  for (const uint8_t byte : data) bits |= byte;
  if (bits > 1) fail(Code::data_loss, "a bool is neither 0 nor 1");
}

uint64_t load_integer(DType dtype, const uint8_t* from) {
  if (dtype == DType::boolean) return *from != 0 ? 1 : 0;
  const size_t width = item_bytes(dtype);
  uint64_t value = *from;
  if (width == 2) value = load<uint16_t>(from);
  if (width == 4) value = load<uint32_t>(from);
  if (width == 8) value = load<uint64_t>(from);
  const size_t spare_bits = 64 - (dtype == DType::int4 || dtype == DType::uint4 ? 4 : 8 * width);
  value <<= spare_bits;
  if (traits_of(dtype).type_class != DTypeClass::signed_integer) return value >> spare_bits;
  return static_cast<uint64_t>(static_cast<int64_t>(value) >> spare_bits);
}

}  // namespace tensorstash::tf
