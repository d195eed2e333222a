#include "codec/tensor.h"

#include <algorithm>
#include <limits>

#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/text.h"

namespace tensorstash {
namespace {

constexpr uint64_t size_max = std::numeric_limits<int64_t>::max();

bool multiply(uint64_t& product, uint64_t factor) {
  return !__builtin_mul_overflow(product, factor, &product) && product <= size_max;
}

}  // namespace

void Tensor::fail_to_read_as(size_t value_bytes) const {
  fail(Code::invalid_argument,
       "values of dtype {} cannot be read as this {}-byte type; use the type that matches, or `data` for their bytes",
       name_of(dtype), value_bytes);
}

uint64_t checked_sum(uint64_t a, uint64_t b) {
  if (a > size_max || b > size_max - a) fail(Code::out_of_range, "the size {} + {} overflows", a, b);
  return a + b;
}

uint64_t checked_product(uint64_t a, uint64_t b) {
  uint64_t product = a;
  if (!multiply(product, b)) fail(Code::out_of_range, "the size {} x {} overflows", a, b);
  return product;
}

uint64_t checked_size(Shape shape, uint64_t item_bytes) {
  uint64_t size = item_bytes;
  bool empty = false;
  for (const uint64_t dimension : shape) {
    if (dimension == 0) {
      empty = true;
    } else if (!multiply(size, dimension)) {
      fail(Code::out_of_range, "the size of shape {} with {}-byte items overflows", describe(shape), item_bytes);
    }
  }
  return empty ? 0 : size;
}

void check_element_bytes(uint64_t bytes) {
  if (bytes > limits::element_bytes) {
    fail(Code::out_of_range, "an element of {} bytes is over the limit of {} bytes; split it into several elements",
         bytes, limits::element_bytes);
  }
}

void put_strings(std::span<const std::string_view> strings, Buffer& out) {
  uint64_t total = checked_product(strings.size(), sizeof(uint32_t));
  for (const std::string_view string : strings) total = checked_sum(total, string.size());
  check_element_bytes(total);
  out.reserve(out.size() + total);
  for (const std::string_view string : strings) out.put_fixed(static_cast<uint32_t>(string.size()));
  for (const std::string_view string : strings) out.put(bytes_of(string));
}

std::vector<std::string_view> strings_of(const Tensor& tensor) {
  std::vector<std::string_view> strings;
  strings.reserve(std::min(checked_size(tensor.shape, 1), tensor.data.size() / sizeof(uint32_t)));
  for_each_string(tensor, [&](Bytes string) { strings.push_back(text_of(string)); });
  return strings;
}

void check_strings(const Tensor& tensor) {
  for_each_string(tensor, [](Bytes /*string*/) {});
}

std::string fixed_string_at(const Tensor& tensor, uint64_t position) {
  const uint64_t width = tensor.shape.back();
  std::string text;
  if (tensor.dtype == DType::uint32) {
    for (const char32_t character : tensor.values<uint32_t>().subspan(position * width, width))
      put_utf8(character, text);
  } else {
    text = text_of(tensor.data.subspan(position * width, width));
  }
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

std::string describe(Shape shape) {
  std::string text = "[";
  for (const uint64_t dimension : shape) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", dimension);
  return text + ']';
}

}  // namespace tensorstash
