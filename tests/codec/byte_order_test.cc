#include "codec/byte_order.h"

#include <hwy/targets.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "tests/expect_error.h"

namespace tensorstash {
namespace {

std::vector<uint8_t> counting(size_t size) {
  std::vector<uint8_t> bytes(size);
  std::iota(bytes.begin(), bytes.end(), 1);
  return bytes;
}

void expect_groups_reversed(DType dtype, size_t width) {
  for (size_t count = 0; count < 70; ++count) {
    // One byte on each side makes the values unaligned, and shows a write past them.
    const size_t size = count * std::max<size_t>(item_bytes(dtype), 1);
    const std::vector<uint8_t> original = counting(size + 2);
    std::vector<uint8_t> expected = original;
    for (size_t at = 1; at <= size; at += width) std::reverse(&expected[at], &expected[at + width]);

    std::vector<uint8_t> copy(size + 2);
    copy.front() = original.front();
    copy.back() = original.back();
    swap_bytes(dtype, Bytes(original).subspan(1, size), &copy[1]);
    ASSERT_EQ(copy, expected) << count << " of " << name_of(dtype);
    swap_bytes(dtype, MutableBytes(copy).subspan(1, size));
    ASSERT_EQ(copy, original) << count << " of " << name_of(dtype);
  }
}

TEST(ByteOrder, ReversesEachValueOrEachHalfOfAComplexOne) {
  using enum DType;
  for (const int64_t disabled : std::initializer_list<int64_t>{HWY_AVX3_DL | HWY_AVX2, HWY_AVX3_DL, 0}) {
    hwy::DisableTargets(disabled);
    for (const DType dtype : {none, bytes, text, boolean, int8, float8_e5m2, int4}) expect_groups_reversed(dtype, 1);
    for (const DType dtype : {int16, uint16, float16, bfloat16, qint16, quint16}) expect_groups_reversed(dtype, 2);
    for (const DType dtype : {int32, uint32, float32, qint32, complex64}) expect_groups_reversed(dtype, 4);
    for (const DType dtype : {int64, uint64, float64, complex128}) expect_groups_reversed(dtype, 8);
  }
}

TEST(ByteOrder, RefusesPartOfAValue) {
  std::vector<uint8_t> values = counting(12);
  EXPECT_ERROR(swap_bytes(DType::variant, values), Code::unimplemented, "variant is opaque");
  EXPECT_ERROR(swap_bytes(DType::complex64, values), Code::invalid_argument, "12 bytes .* complex64");
  EXPECT_EQ(values, counting(12));
}

}  // namespace
}  // namespace tensorstash
