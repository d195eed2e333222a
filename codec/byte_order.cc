#include "codec/byte_order.h"

#include "codec/fail.h"
#include "codec/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/byte_order.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorstash::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// `width` is 2, 4 or 8, and divides `size`.
void reverse_groups(const uint8_t* from, size_t size, size_t width, uint8_t* to) {
  constexpr hn::ScalableTag<uint8_t> tag;
  constexpr size_t step = hn::MaxLanes(tag);
  // A lookup stays within each block of 16 bytes.
  const auto in_block = hn::And(hn::Iota(tag, 0), hn::Set(tag, 15));
  const auto order = hn::Xor(in_block, hn::Set(tag, static_cast<uint8_t>(width - 1)));
  size_t done = 0;
  for (; size - done >= step; done += step) {
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, from + done), order), tag, to + done);
  }
  if (done == size) return;
  std::array<uint8_t, step> rest{};
  std::memcpy(rest.data(), from + done, size - done);
  hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, rest.data()), order), tag, rest.data());
  std::memcpy(to + done, rest.data(), size - done);
}

}  // namespace tensorstash::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorstash {

HWY_EXPORT(reverse_groups);

size_t swap_width(DType dtype) {
  if (dtype == DType::variant) fail(Code::unimplemented, "a variant is opaque, so its byte order cannot be changed");
  if (!is_numeric(dtype)) return 1;
  return traits_of(dtype).type_class == DTypeClass::complex ? item_bytes(dtype) / 2 : item_bytes(dtype);
}

void swap_bytes(DType dtype, Bytes values, uint8_t* to) {
  const size_t width = swap_width(dtype);
  if (width == 1) {
    if (to != values.data() && !values.empty()) std::memcpy(to, values.data(), values.size());
    return;
  }
  if (values.size() % item_bytes(dtype) != 0) {
    fail(Code::invalid_argument, "{} bytes are not a whole number of {} values", values.size(), name_of(dtype));
  }
  HWY_DYNAMIC_DISPATCH(reverse_groups)(values.data(), values.size(), width, to);
}

}  // namespace tensorstash
#endif
