// Vector primitives that Highway lacks, each in a VBMI2 form and a portable one.
#if defined(TENSORSTASH_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSTASH_VECTORS_INL_H
#undef TENSORSTASH_VECTORS_INL_H
#else
#define TENSORSTASH_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "codec/filters/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tensorstash::filters::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using ByteTag = hn::ScalableTag<uint8_t>;
using ByteVector = hn::Vec<ByteTag>;
using WordTag = hn::ScalableTag<uint64_t>;
constexpr ByteTag d8;
constexpr WordTag d64;
constexpr size_t vector_bytes = hn::MaxLanes(d8);
static_assert(vector_bytes >= 16 && vector_bytes <= 64);

/// The low `count` bits, up to 64.
constexpr uint64_t low_bits(size_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

template <class D>
HWY_INLINE hn::Vec<D> get(D d, const uint8_t* lanes, size_t index = 0) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), lanes + index * sizeof(hn::TFromD<D>)));
}

template <class D>
HWY_INLINE void put(D /*d*/, hn::Vec<D> v, uint8_t* lanes, size_t index = 0) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, lanes + index * sizeof(hn::TFromD<D>));
}

/// 0, 1, 2 and so on. Highway's own fills an array at each call.
template <class D>
HWY_INLINE hn::Vec<D> iota(D d) {
  static constexpr auto counting = [] {
    std::array<uint8_t, 64> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(i);
    return bytes;
  }();
  return get(d, counting.data());
}

/// Writes lanes `begin` to `end` and nothing else, taking a vector at a time from `make(index)`.
template <class D, class Make>
HWY_INLINE void emit(D d, size_t begin, size_t end, uint8_t* lanes, Make make) {
  constexpr size_t size = sizeof(hn::TFromD<D>);
  size_t i = begin;
  for (; i + hn::Lanes(d) <= end; i += hn::Lanes(d)) put(d, make(i), lanes, i);
  if (i >= end) return;
#if HWY_TARGET == HWY_AVX3_DL
  const hn::Repartition<uint8_t, D> bytes;
  hn::BlendedStore(hn::BitCast(bytes, make(i)), hn::FirstN(bytes, (end - i) * size), bytes, lanes + i * size);
#else
  std::array<uint8_t, vector_bytes> last;
  put(d, make(i), last.data());
  std::memcpy(lanes + i * size, last.data(), (end - i) * size);
#endif
}

/// Zero-extends lanes to the type of `d`.
template <class D, class V>
HWY_INLINE hn::Vec<D> extend(D d, V v) {
  if constexpr (sizeof(hn::TFromV<V>) == sizeof(hn::TFromD<D>)) {
    return v;
  } else if constexpr (sizeof(hn::TFromD<D>) == 8) {
    return hn::PromoteTo(d, extend(hn::Rebind<uint32_t, D>(), v));
  } else {
    return hn::PromoteTo(d, v);
  }
}

/// Cuts lanes to the type of `d`.
template <class D, class V>
HWY_INLINE hn::Vec<D> cut(D d, V v) {
  if constexpr (sizeof(hn::TFromV<V>) == sizeof(hn::TFromD<D>)) {
    return v;
#if HWY_TARGET == HWY_AVX3_DL
  } else if constexpr (sizeof(hn::TFromV<V>) == 4 && sizeof(hn::TFromD<D>) == 1) {
    return hn::Vec<D>{_mm512_maskz_cvtepi32_epi8(0xffff, v.raw)};  // Highway 1.0.3 gets this case wrong.
#endif
  } else {
    return hn::TruncateTo(d, v);
  }
}

template <class D>
HWY_INLINE uint64_t bits_of(D d, hn::Mask<D> mask) {
  uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

HWY_INLINE hn::Mask<ByteTag> mask_of(uint64_t bits) {
  return hn::LoadMaskBits(d8, reinterpret_cast<const uint8_t*>(&bits));
}

#if HWY_TARGET == HWY_AVX3_DL

/// The widest vector whose bytes `permute` can move freely.
using PermuteTag = ByteTag;

/// A negative index gives zero.
HWY_INLINE ByteVector permute(ByteVector v, ByteVector indices) {
  return ByteVector{_mm512_permutex2var_epi8(v.raw, indices.raw, _mm512_setzero_si512())};
}

/// Takes lanes of `size` bytes from `a` and `b` in turn.
template <size_t size>
HWY_INLINE void zip(ByteVector a, ByteVector b, ByteVector& first, ByteVector& second) {
  static constexpr auto order = [] {
    std::array<uint8_t, 128> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = static_cast<uint8_t>(i / size % 2 * 64 + i / size / 2 * size + i % size);
    }
    return bytes;
  }();
  first = ByteVector{_mm512_permutex2var_epi8(a.raw, get(d8, order.data()).raw, b.raw)};
  second = ByteVector{_mm512_permutex2var_epi8(a.raw, get(d8, order.data(), 64).raw, b.raw)};
}

/// A zero to merge into. With zero-masking instead, AMD's expand and compress wait for their register's last value.
HWY_INLINE __m512i opaque_zero() {
  __m512i zero = _mm512_setzero_si512();
  asm("" : "+v"(zero));
  return zero;
}

/// Spreads bytes from `from` over the lanes that `bits` names. The others are zero.
HWY_INLINE ByteVector expand(ByteTag d, uint64_t bits, const uint8_t* from) {
  return ByteVector{_mm512_mask_expand_epi8(opaque_zero(), bits, get(d, from).raw)};
}

/// Writes the lanes that `bits` names side by side, and scribbles on up to a vector.
HWY_INLINE void compress(ByteVector v, uint64_t bits, uint8_t* to) {
  put(d8, ByteVector{_mm512_mask_compress_epi8(opaque_zero(), bits, v.raw)}, to);
}

/// A table of 256 bytes.
class ByteTable {
 public:
  explicit ByteTable(const uint8_t* table)
      : quarters_{get(d8, table), get(d8, table, 64), get(d8, table, 128), get(d8, table, 192)} {}

  HWY_INLINE ByteVector operator[](ByteVector indices) const {
    const __m512i low = _mm512_permutex2var_epi8(quarters_[0].raw, indices.raw, quarters_[1].raw);
    const __m512i high = _mm512_permutex2var_epi8(quarters_[2].raw, indices.raw, quarters_[3].raw);
    return ByteVector{_mm512_mask_blend_epi8(_mm512_movepi8_mask(indices.raw), low, high)};
  }

 private:
  std::array<ByteVector, 4> quarters_;
};

#else

using PermuteTag = hn::Full128<uint8_t>;

HWY_INLINE hn::Vec<PermuteTag> permute(hn::Vec<PermuteTag> v, hn::Vec<PermuteTag> indices) {
  return hn::TableLookupBytesOr0(v, indices);
}

template <size_t size>
HWY_INLINE void zip(ByteVector a, ByteVector b, ByteVector& first, ByteVector& second) {
  const hn::ScalableTag<hwy::UnsignedFromSize<size> > d;
  // These work within each 16 bytes.
  const ByteVector lower = hn::BitCast(d8, hn::InterleaveLower(d, hn::BitCast(d, a), hn::BitCast(d, b)));
  const ByteVector upper = hn::BitCast(d8, hn::InterleaveUpper(d, hn::BitCast(d, a), hn::BitCast(d, b)));
  static_assert(vector_bytes <= 32);
  first = vector_bytes == 16 ? lower : hn::ConcatLowerLower(d8, upper, lower);
  second = vector_bytes == 16 ? upper : hn::ConcatUpperUpper(d8, upper, lower);
}

/// For each mask of eight lanes, the byte indices that expand or compress them.
struct Shuffles {
  std::array<uint64_t, 256> expand{};
  std::array<uint64_t, 256> compress{};
};
constexpr Shuffles shuffles = [] {
  Shuffles made;
  for (size_t mask = 0; mask < 256; ++mask) {
    uint64_t taken = 0;
    for (uint64_t lane = 0; lane < 8; ++lane) {
      const bool named = ((mask >> lane) & 1) != 0;
      made.expand[mask] |= (named ? taken : 0x80) << (8 * lane);
      if (named) made.compress[mask] |= lane << (8 * taken++);
    }
  }
  return made;
}();

template <class D>
HWY_INLINE hn::Vec<D> expand(D d, uint64_t bits, const uint8_t* from) {
  constexpr size_t half = hn::MaxLanes(D()) / 2;
  const size_t taken = hwy::PopCount(bits & low_bits(half));
  if constexpr (half > 8) {
    return hn::Combine(d, expand(hn::Half<D>(), bits >> half, from + taken), expand(hn::Half<D>(), bits, from));
  } else {
    const hn::Repartition<uint64_t, D> words;
    const auto low = hn::Set(words, shuffles.expand[bits & 0xff]);
    const auto high = hn::Set(words, shuffles.expand[(bits >> 8) & 0xff] + taken * 0x0101'0101'0101'0101);
    return permute(get(d, from), hn::BitCast(d, hn::InterleaveLower(words, low, high)));
  }
}

HWY_INLINE void compress(ByteVector v, uint64_t bits, uint8_t* to) {
  const hn::Full64<uint8_t> eight;
  std::array<uint8_t, vector_bytes> lanes;
  put(d8, v, lanes.data());
  for (size_t i = 0; i < vector_bytes; i += 8, bits >>= 8) {
    const auto indices = get(eight, reinterpret_cast<const uint8_t*>(&shuffles.compress[bits & 0xff]));
    put(eight, hn::TableLookupBytes(get(eight, lanes.data(), i), indices), to);
    to += hwy::PopCount(bits & 0xff);
  }
}

class ByteTable {
 public:
  explicit ByteTable(const uint8_t* table) : table_(table) {}

  HWY_INLINE ByteVector operator[](ByteVector indices) const {
    // Ranks are mostly small, and then the first sixteen entries are enough.
    const size_t end = hn::AllTrue(d8, hn::Eq(hn::ShiftRight<4>(indices), hn::Zero(d8))) ? 16 : 256;
    ByteVector found = hn::Zero(d8);
    for (size_t first = 0; first < end; first += 16) {
      // Indices of 16 and more get their top bit set, which gives zero.
      const ByteVector within = hn::And(hn::SaturatedAdd(indices, hn::Set(d8, 0x70)), hn::Set(d8, 0x8f));
      found = hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(d8, table_ + first), within));
      indices = hn::Sub(indices, hn::Set(d8, 16));
    }
    return found;
  }

 private:
  const uint8_t* table_;
};

#endif

}  // namespace tensorstash::filters::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
