#include "tools/command/values.h"

#include <cmath>
#include <limits>

namespace tensorstash::command {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Which bit patterns of a small float are not numbers.
enum class Specials : uint8_t {
  ieee,           ///< The largest exponent holds the infinities and NaNs.
  all_ones,       ///< No infinities; NaN has every exponent and mantissa bit set.
  negative_zero,  ///< No infinities; NaN takes the place of -0.
};

struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials = Specials::ieee;

  double decode(uint64_t bits) const {
    const uint64_t implicit_one = uint64_t{1} << mantissa_bits;
    const int top_exponent = (1 << exponent_bits) - 1;
    const uint64_t mantissa = bits % implicit_one;
    const int exponent = static_cast<int>(bits / implicit_one) & top_exponent;
    const double sign = (bits / implicit_one) >> exponent_bits != 0 ? -1 : 1;
    if (specials == Specials::ieee && exponent == top_exponent) return mantissa == 0 ? sign * infinity : nan;
    if (specials == Specials::all_ones && exponent == top_exponent && mantissa == implicit_one - 1) return nan;
    if (specials == Specials::negative_zero && sign < 0 && exponent == 0 && mantissa == 0) return nan;
    if (exponent == 0) return sign * std::ldexp(static_cast<double>(mantissa), 1 - bias - mantissa_bits);
    return sign * std::ldexp(static_cast<double>(implicit_one + mantissa), exponent - bias - mantissa_bits);
  }
};

double decode_float(DType dtype, uint64_t bits) {
  switch (dtype) {
    case DType::float16:
      return SmallFloat{5, 10, 15}.decode(bits);
    case DType::bfloat16:
      return SmallFloat{8, 7, 127}.decode(bits);
    case DType::float8_e5m2:
      return SmallFloat{5, 2, 15}.decode(bits);
    case DType::float8_e4m3:
      return SmallFloat{4, 3, 7}.decode(bits);
    case DType::float8_e3m4:
      return SmallFloat{3, 4, 3}.decode(bits);
    case DType::float8_e4m3fn:
      return SmallFloat{4, 3, 7, Specials::all_ones}.decode(bits);
    case DType::float8_e4m3fnuz:
      return SmallFloat{4, 3, 8, Specials::negative_zero}.decode(bits);
    case DType::float8_e4m3b11fnuz:
      return SmallFloat{4, 3, 11, Specials::negative_zero}.decode(bits);
    case DType::float8_e5m2fnuz:
      return SmallFloat{5, 2, 16, Specials::negative_zero}.decode(bits);
    case DType::float8_e8m0fnu:
      return bits == 0xff ? nan : std::ldexp(1.0, static_cast<int>(bits) - 127);
    case DType::float32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    default:
      return std::bit_cast<double>(bits);
  }
}

uint64_t load_bits(DType dtype, const uint8_t* from) {
  uint64_t bits = 0;
  std::memcpy(&bits, from, item_bytes(dtype));
  return bits;
}

Real load_real(DType dtype, const uint8_t* from) {
  const uint64_t bits = load_bits(dtype, from);
  return {decode_float(dtype, bits), bits};
}

Value load_integer(DType dtype, const uint8_t* from) {
  size_t width = 8 * item_bytes(dtype);
  if (dtype == DType::int4 || dtype == DType::uint4) width = 4;
  if (dtype == DType::int2 || dtype == DType::uint2) width = 2;
  const size_t unused = 64 - width;
  const uint64_t at_top = load_bits(dtype, from) << unused;
  if (traits_of(dtype).type_class == DTypeClass::signed_integer) return static_cast<int64_t>(at_top) >> unused;
  return at_top >> unused;
}

Value load_number(DType dtype, const uint8_t* from) {
  if (dtype == DType::boolean) return *from != 0;
  if (traits_of(dtype).type_class == DTypeClass::floating) return load_real(dtype, from);
  if (traits_of(dtype).type_class != DTypeClass::complex) return load_integer(dtype, from);
  const DType part = dtype == DType::complex64 ? DType::float32 : DType::float64;
  return Complex{load_real(part, from), load_real(part, from + item_bytes(part))};
}

}  // namespace

Values::Values(const Tensor& tensor, Form form)
    : tensor_(tensor), form_(form), shape_(tensor.shape.first(shown_rank(form, tensor.shape.size()))) {
  if (is_string(tensor.dtype)) strings_ = strings_of(tensor);
}

Value Values::operator[](uint64_t position) const {
  const DType dtype = tensor_.dtype;
  if (dtype == DType::none) return {};
  if (form_ == Form::big_integer) return BigInteger{std::string(strings_[position])};
  if (is_string(dtype)) return String{std::string(strings_[position]), dtype == DType::text};
  if (shape_.size() == tensor_.shape.size()) return load_number(dtype, &tensor_.data[position * item_bytes(dtype)]);
  return String{fixed_string_at(tensor_, position), form_ == Form::fixed_text};
}

std::string_view shown_dtype(Form form, DType dtype) {
  if (form == Form::big_integer) return "int";
  if (form == Form::fixed_text) return name_of(DType::text);
  return name_of(form == Form::fixed_bytes ? DType::bytes : dtype);
}

size_t shown_rank(Form form, size_t stored_rank) {
  const bool has_width = stored_rank > 0 && (form == Form::fixed_text || form == Form::fixed_bytes);
  return stored_rank - (has_width ? 1 : 0);
}

std::string_view name_of(Form form) {
  switch (form) {
    case Form::array:
      return "array";
    case Form::scalar:
      return "scalar";
    case Form::builtin:
      return "builtin";
    case Form::list:
      return "list";
    case Form::scalar_list:
      return "scalar_list";
    case Form::torch:
      return "torch";
    case Form::big_integer:
      return "big_integer";
    case Form::fixed_text:
      return "fixed_text";
    case Form::fixed_bytes:
      return "fixed_bytes";
    case Form::string_array:
      return "string_array";
  }
  return {};
}

std::string_view name_of(NodeKind kind) {
  switch (kind) {
    case NodeKind::leaf:
      return "leaf";
    case NodeKind::dict:
      return "dict";
    case NodeKind::tuple:
      return "tuple";
    case NodeKind::list:
      return "list";
    case NodeKind::named_tuple:
      return "named_tuple";
    case NodeKind::custom:
      return "custom";
    case NodeKind::mixed:
      return "mixed";
  }
  return {};
}

}  // namespace tensorstash::command
