#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorstash {

/// The type of a field's values. The numbers are part of the file format.
enum class DType : uint8_t {
  none,   ///< No value at all.
  bytes,  ///< Byte strings of any length.
  text,   ///< UTF-8 strings of any length.
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  float8_e5m2,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e4m3b11fnuz,
  float8_e5m2fnuz,
  float8_e4m3,
  float8_e3m4,
  float8_e8m0fnu,
  int4,  ///< One value to a byte, as are the other integers of under eight bits.
  uint4,
  int2,
  uint2,
  qint8,
  quint8,
  qint16,
  quint16,
  qint32,
  variant,  ///< TensorFlow's opaque values, laid out as strings: each is a VariantTensorDataProto.
};

enum class DTypeClass : uint8_t { none, string, unsigned_integer, signed_integer, floating, complex };

struct DTypeTraits {
  std::string_view name;
  uint8_t item_bytes;  ///< 0 for `none` and for strings.
  DTypeClass type_class;
};

/// In the order of DType.
inline constexpr auto dtype_traits = [] {
  using enum DTypeClass;
  return std::to_array<DTypeTraits>({
      {"none", 0, none},
      {"bytes", 0, string},
      {"str", 0, string},
      {"bool", 1, unsigned_integer},
      {"int8", 1, signed_integer},
      {"int16", 2, signed_integer},
      {"int32", 4, signed_integer},
      {"int64", 8, signed_integer},
      {"uint8", 1, unsigned_integer},
      {"uint16", 2, unsigned_integer},
      {"uint32", 4, unsigned_integer},
      {"uint64", 8, unsigned_integer},
      {"float16", 2, floating},
      {"bfloat16", 2, floating},
      {"float32", 4, floating},
      {"float64", 8, floating},
      {"complex64", 8, complex},
      {"complex128", 16, complex},
      {"float8_e5m2", 1, floating},
      {"float8_e4m3fn", 1, floating},
      {"float8_e4m3fnuz", 1, floating},
      {"float8_e4m3b11fnuz", 1, floating},
      {"float8_e5m2fnuz", 1, floating},
      {"float8_e4m3", 1, floating},
      {"float8_e3m4", 1, floating},
      {"float8_e8m0fnu", 1, floating},
      {"int4", 1, signed_integer},
      {"uint4", 1, unsigned_integer},
      {"int2", 1, signed_integer},
      {"uint2", 1, unsigned_integer},
      {"qint8", 1, signed_integer},
      {"quint8", 1, unsigned_integer},
      {"qint16", 2, signed_integer},
      {"quint16", 2, unsigned_integer},
      {"qint32", 4, signed_integer},
      {"variant", 0, string},
  });
}();
static_assert(dtype_traits.size() == static_cast<size_t>(DType::variant) + 1);

constexpr const DTypeTraits& traits_of(DType dtype) { return dtype_traits[static_cast<size_t>(dtype)]; }
constexpr std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
constexpr size_t item_bytes(DType dtype) { return traits_of(dtype).item_bytes; }
constexpr bool is_numeric(DType dtype) { return item_bytes(dtype) != 0; }
constexpr bool is_string(DType dtype) { return traits_of(dtype).type_class == DTypeClass::string; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < dtype_traits.size(); ++i) {
    if (dtype_traits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace tensorstash
