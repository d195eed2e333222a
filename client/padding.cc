#include "client/padding.h"

#include <algorithm>
#include <cmath>

#include "codec/fail.h"

namespace tensorstash {
namespace {

/// The bits of an integer, if it is one and the dtype holds it. A long double holds every Number exactly.
std::optional<uint64_t> integer_bits(long double value, DType dtype) {
  const bool is_signed = traits_of(dtype).type_class == DTypeClass::signed_integer;
  const int bits = dtype == DType::boolean ? 1 : static_cast<int>(8 * item_bytes(dtype)) - (is_signed ? 1 : 0);
  const long double end = std::ldexp(1.0L, bits);
  if (value != std::floor(value) || value >= end || value < (is_signed ? -end : 0)) return std::nullopt;
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
}

/// The nearest IEEE 754 float of these widths, unless a finite value would become infinite.
std::optional<uint64_t> float_bits(long double value, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const uint64_t sign = uint64_t{std::signbit(value)} << (exponent_bits + fraction_bits);
  const uint64_t infinity = ((uint64_t{1} << exponent_bits) - 1) << fraction_bits;
  if (!std::isfinite(value)) return sign | infinity | uint64_t{std::isnan(value)} << (fraction_bits - 1);
  const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
  const auto significand = static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  // The significand's leading bit adds the last one to the exponent.
  const uint64_t magnitude = (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) + significand;
  return magnitude < infinity ? std::optional(sign | magnitude) : std::nullopt;
}

std::optional<uint64_t> bits_of(long double value, DType dtype) {
  if (dtype == DType::float16) return float_bits(value, 5, 10);
  if (dtype == DType::bfloat16) return float_bits(value, 8, 7);
  if (dtype == DType::float32 || dtype == DType::complex64) return float_bits(value, 8, 23);
  if (dtype == DType::float64 || dtype == DType::complex128) return float_bits(value, 11, 52);
  if (dtype < DType::float8_e5m2 || dtype > DType::uint2) return integer_bits(value, dtype);
  if (value != 0) fail(Code::unimplemented, "arrays of {} can be filled with 0 only", name_of(dtype));
  return dtype == DType::float8_e8m0fnu ? std::nullopt : std::optional<uint64_t>(0);
}

}  // namespace

Filler::Filler(Number value, DType dtype, std::string_view what) {
  const auto bits = bits_of(std::visit([](auto number) { return static_cast<long double>(number); }, value), dtype);
  if (!bits) {
    fail(Code::invalid_argument, "{} is {}, which {} cannot hold", what,
         std::visit([](auto number) { return fmt::format("{}", number); }, value), name_of(dtype));
  }
  store(*bits, item_.data());
  const Bytes item = Bytes(item_).first(item_bytes(dtype));
  if (std::ranges::adjacent_find(item, std::not_equal_to()) != item.end()) size_ = item.size();
}

void Filler::fill(MutableBytes out) const {
  if (out.empty()) return;
  if (size_ == 1) {
    std::memset(out.data(), item_[0], out.size());
    return;
  }
  // Doubling stops at a size that stays in cache.
  constexpr size_t copy_bytes_max = 16384;
  std::memcpy(out.data(), item_.data(), size_);
  for (size_t done = size_; done < out.size();) {
    const size_t size = std::min({done, out.size() - done, copy_bytes_max});
    std::memcpy(&out[done], out.data(), size);
    done += size;
  }
}

void Filler::fill_around(const Window& window, uint64_t origin, MutableBytes out) const {
  uint64_t done = 0;
  window.for_each_target([&](uint64_t offset, uint64_t size) {
    fill(out.subspan(done, origin + offset - done));
    done = origin + offset + size;
  });
  fill(out.subspan(done));
}

Element pad(const Tensor& array, std::span<const Padding> paddings, Number value, Form form) {
  if (!is_numeric(array.dtype))
    fail(Code::invalid_argument, "only numbers can be padded, not {}", name_of(array.dtype));
  if (checked_size(array.shape, item_bytes(array.dtype)) != array.data.size()) {
    fail(Code::invalid_argument, "an array of shape {} cannot have {} bytes", describe(array.shape), array.data.size());
  }
  if (paddings.size() != array.shape.size()) {
    fail(Code::invalid_argument, "there are {} paddings for an array of shape {}", paddings.size(),
         describe(array.shape));
  }
  for (const auto& [before, after] : paddings) {
    if (before < 0 || after < 0) fail(Code::invalid_argument, "the padding [{}, {}] is negative", before, after);
  }
  std::vector<uint64_t> shape;
  uint64_t origin = 0;
  for (size_t axis = 0; axis < paddings.size(); ++axis) {
    const auto before = static_cast<uint64_t>(paddings[axis].before);
    shape.push_back(checked_sum(checked_sum(array.shape[axis], before), static_cast<uint64_t>(paddings[axis].after)));
    origin = origin * shape.back() + before;
  }
  origin *= item_bytes(array.dtype);
  const Filler filler(value, array.dtype, "the value to pad with");

  Element result = Element::of_array(form, array.dtype, shape);
  const MutableBytes out(result.blocks[0].get(), result.extents.back());
  const Window window(array.shape, item_bytes(array.dtype), {}, shape);
  if (!array.data.empty()) window.copy(0, array.data, &out[origin]);
  filler.fill_around(window, origin, out);
  return result;
}

}  // namespace tensorstash
