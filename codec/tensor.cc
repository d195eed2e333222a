#include "codec/tensor.h"

#include <limits>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

constexpr uint64_t size_max = std::numeric_limits<int64_t>::max();

bool multiply(uint64_t& product, uint64_t factor) {
  return !__builtin_mul_overflow(product, factor, &product) && product <= size_max;
}

/// Encodes surrogates too, as Python's "surrogatepass" does.
std::string utf8_of(std::span<const uint32_t> points) {
  std::string text;
  for (const uint32_t point : points) {
    if (point < 0x80) {
      text += static_cast<char>(point);
      continue;
    }
    const int tail = (static_cast<int>(std::bit_width(point)) - 2) / 5;
    text += static_cast<char>(0xff80U >> tail | uint64_t{point} >> 6 * tail);
    for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  }
  return text;
}

}  // namespace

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
  if (tensor.shape.empty()) return {text_of(tensor.data)};
  ByteReader contents(tensor.data);
  ByteReader lengths(contents.take(checked_size(tensor.shape, sizeof(uint32_t))));
  std::vector<std::string_view> strings;
  strings.reserve(lengths.remaining() / sizeof(uint32_t));
  while (!lengths.empty()) strings.push_back(text_of(contents.take(lengths.fixed<uint32_t>())));
  contents.expect_end("the last string");
  return strings;
}

std::string fixed_string_at(const Tensor& tensor, uint64_t position) {
  const uint64_t width = tensor.shape.back();
  std::string text = tensor.dtype == DType::uint32 ? utf8_of(tensor.values<uint32_t>().subspan(position * width, width))
                                                   : std::string(text_of(tensor.data.subspan(position * width, width)));
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

std::string describe(Shape shape) {
  std::string text = "[";
  for (const uint64_t dimension : shape) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", dimension);
  return text + ']';
}

}  // namespace tensorstash
