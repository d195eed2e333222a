#include "codec/sparse_scans.h"

#include <algorithm>
#include <array>
#include <limits>

#include "codec/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/sparse_scans.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorstash::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Whether 0 <= low <= high throughout `size` bytes. With `one_high`, the highs are
/// all the first. It gathers sign bits, since not every instruction set compares int64s.
template <typename T, bool one_high>
HWY_INLINE bool all_between(const uint8_t* lows, const uint8_t* highs, size_t size) {
  constexpr hn::ScalableTag<T> tag;
  constexpr hn::Repartition<uint8_t, decltype(tag)> byte_tag;
  constexpr size_t step = hn::MaxLanes(byte_tag);
  if (size < step) {
    for (size_t at = 0; at < size; at += sizeof(T)) {
      if (load<T>(lows + at) < 0 || load<T>(lows + at) > load<T>(highs + (one_high ? 0 : at))) return false;
    }
    return true;
  }
  const auto first_high = hn::Set(tag, load<T>(highs));
  auto signs = hn::Zero(tag);
  // Rounds are long and the last overlaps, so that fields of about one size take the same, predictable, branches.
  for (size_t round = 0; round < size; round += 4 * step) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const size_t at = std::min(round + i * step, size - step);
      const auto low = hn::BitCast(tag, hn::LoadU(byte_tag, lows + at));
      const auto high = one_high ? first_high : hn::BitCast(tag, hn::LoadU(byte_tag, highs + at));
      signs = hn::Or(signs, hn::Or(hn::Or(low, high), hn::Sub(high, low)));
    }
  }
  return hn::AllFalse(tag, hn::Lt(signs, hn::Zero(tag)));
}

template <typename T>
bool all_below(Bytes values, uint64_t end) {
  const auto most = static_cast<T>(std::min<int64_t>(static_cast<int64_t>(end) - 1, std::numeric_limits<T>::max()));
  return all_between<T, true>(values.data(), reinterpret_cast<const uint8_t*>(&most), values.size());
}

template <typename T>
bool never_falls(Bytes values) {
  return all_between<T, false>(values.data(), values.data() + sizeof(T), values.size() - sizeof(T));
}

const SparseScans* target_scans() {
  static constexpr std::array<SparseScans, 2> scans = {
      {{all_below<int32_t>, never_falls<int32_t>}, {all_below<int64_t>, never_falls<int64_t>}}};
  return scans.data();
}

}  // namespace tensorstash::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorstash {

HWY_EXPORT(target_scans);
const SparseScans& sparse_scans(size_t item_bytes) { return HWY_DYNAMIC_DISPATCH(target_scans)()[item_bytes / 8]; }

}  // namespace tensorstash
#endif
