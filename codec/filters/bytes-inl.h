// Kernels for the steps that code a stream of bytes.
#if defined(TENSORSTASH_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSTASH_BYTES_INL_H
#undef TENSORSTASH_BYTES_INL_H
#else
#define TENSORSTASH_BYTES_INL_H
#endif

#include "codec/filters/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorstash::filters::HWY_NAMESPACE {

inline void translate(const uint8_t* table, const uint8_t* in, size_t count, uint8_t* out) {
  const ByteTable lookup(table);
  for (size_t i = 0; i < count; i += vector_bytes) put(d8, lookup[get(d8, in, i)], out, i);
}

inline void stream(const uint8_t* in, size_t count, uint8_t* out) {
  constexpr size_t line_bytes = 64;
  const size_t begin = std::min(count, (0 - reinterpret_cast<uintptr_t>(out)) % line_bytes);
  const size_t end = count - (count - begin) % line_bytes;
  if (begin > 0) std::memcpy(out, in, begin);
  for (size_t i = begin; i < end; i += vector_bytes) hn::Stream(get(d8, in, i), d8, out + i);
  if (end < count) std::memcpy(out + end, in + end, count - end);
}

/// The vector at `index`, with zeros from `count` on.
HWY_INLINE ByteVector get_before(const uint8_t* in, size_t index, size_t count) {
  const ByteVector v = get(d8, in, index);
  return HWY_LIKELY(index + vector_bytes <= count) ? v : hn::IfThenElseZero(hn::FirstN(d8, count - index), v);
}

/// Expands from `offset` on. The bound matters only for damaged input.
HWY_INLINE ByteVector expand(uint64_t bits, Bytes from, size_t offset) {
  return expand(d8, bits, from.data() + std::min(offset, from.size()));
}

inline unsigned width_of(const uint8_t* in, size_t count) {
  ByteVector any = hn::Zero(d8);
  for (size_t i = 0; i < count; i += vector_bytes) any = hn::Or(any, get_before(in, i, count));
  unsigned width = 0;
  for (int bit = 0; bit < 8; ++bit) {
    if (bits_of(d8, hn::TestBit(any, hn::Set(d8, static_cast<uint8_t>(1 << bit)))) != 0) width = bit + 1;
  }
  return width;
}

inline size_t before_run(const uint8_t* in, size_t count) {
  const ByteVector last = hn::Set(d8, in[count - 1]);
  while (count > 0) {
    const size_t start = count - std::min(count, vector_bytes);
    const uint64_t others = bits_of(d8, hn::Ne(get(d8, in, start), last)) & low_bits(count - start);
    if (others != 0) return start + std::bit_width(others);
    count = start;
  }
  return 0;
}

// Bits are packed in blocks of 64 values, one bit plane after another. The last block's planes are as short as it is.
constexpr size_t block_values = 64;
using BitPlane = unsigned __int128;

/// Calls `body` with `width`, which is 1 to 7, as a constant.
template <unsigned candidate = 1, class Body>
HWY_INLINE auto with_width(unsigned width, Body body) {
  if constexpr (candidate < 7) {
    if (width != candidate) return with_width<candidate + 1>(width, body);
  }
  return body(std::integral_constant<unsigned, candidate>());
}

/// Calls `body(index, planes)` for each block.
template <unsigned width, class Body>
HWY_INLINE void read_blocks(const uint8_t* packed, size_t count, Body body) {
  std::array<uint64_t, width> planes;
  size_t i = 0;
  for (; i + block_values <= count; i += block_values, packed += 8 * width) {
    for (size_t k = 0; k < width; ++k) planes[k] = load<uint64_t>(packed + 8 * k);
    body(i, planes);
  }
  const size_t rest = count - i;
  if (rest == 0) return;
  for (size_t k = 0, bit = 0; k < width; ++k, bit += rest) {
    planes[k] = static_cast<uint64_t>(load<BitPlane>(packed + bit / 8) >> (bit % 8)) & low_bits(rest);
  }
  body(i, planes);
}

template <size_t width>
HWY_INLINE uint64_t all_ones(const std::array<uint64_t, width>& planes) {
  uint64_t all = planes[0];
  for (size_t k = 1; k < width; ++k) all &= planes[k];
  return all;
}

template <unsigned width>
size_t pack_bits(const uint8_t* in, size_t count, uint8_t* packed, uint8_t* escapes) {
  const ByteVector top = hn::Set(d8, (1 << width) - 1);
  size_t escaped = 0;
  const auto planes_at = [&](size_t i, uint64_t present) HWY_ATTR {
    std::array<uint64_t, width> planes{};
    for (size_t j = 0; j < block_values; j += vector_bytes) {
      const ByteVector v = get(d8, in, i + j);
      const ByteVector code = hn::Min(v, top);
      for (size_t k = 0; k < width; ++k)
        planes[k] |= (bits_of(d8, hn::TestBit(code, hn::Set(d8, 1 << k))) << j) & present;
      if (escapes == nullptr) continue;
      const uint64_t full = all_ones(planes) >> j;
      compress(hn::Sub(v, top), full, escapes + escaped);
      escaped += hwy::PopCount(full);
    }
    return planes;
  };
  size_t i = 0;
  for (; i + block_values <= count; i += block_values) {
    for (const uint64_t plane : planes_at(i, ~uint64_t{0})) store(plane, std::exchange(packed, packed + 8));
  }
  const size_t rest = count - i;
  if (rest == 0) return escaped;
  BitPlane pending = 0;
  size_t pending_bits = 0;
  for (const uint64_t plane : planes_at(i, low_bits(rest))) {
    pending |= BitPlane{plane} << pending_bits;
    store(pending, packed);
    pending_bits += rest;
    packed += pending_bits / 8;
    pending >>= pending_bits / 8 * 8;
    pending_bits %= 8;
  }
  return escaped;
}

inline size_t pack_bits_of(unsigned width, const uint8_t* in, size_t count, uint8_t* packed, uint8_t* escapes) {
  return with_width(width, [&](auto fixed) HWY_ATTR { return pack_bits<fixed>(in, count, packed, escapes); });
}

inline size_t count_escapes(unsigned width, const uint8_t* packed, size_t count) {
  size_t escaped = 0;
  with_width(width, [&](auto fixed) HWY_ATTR {
    read_blocks<fixed>(packed, count,
                       [&](size_t, const auto& planes) HWY_ATTR { escaped += hwy::PopCount(all_ones(planes)); });
  });
  return escaped;
}

template <unsigned width, bool escaping>
size_t unpack_bits(const uint8_t* packed, size_t count, Bytes escapes, uint8_t* out) {
  size_t escaped = 0;
  read_blocks<width>(packed, count, [&](size_t i, const std::array<uint64_t, width>& planes) HWY_ATTR {
    for (size_t j = 0; j < block_values; j += vector_bytes) {
      ByteVector v = hn::Zero(d8);
      if constexpr (escaping) {
        const uint64_t full = (all_ones(planes) >> j) & low_bits(vector_bytes);
        v = expand(full, escapes, escaped);
        escaped += hwy::PopCount(full);
      }
      for (size_t k = 0; k < width; ++k)
        v = hn::IfThenElse(mask_of(planes[k] >> j), hn::Add(v, hn::Set(d8, 1 << k)), v);
      put(d8, v, out, i + j);
    }
  });
  return escaped;
}

inline size_t unpack_bits_of(unsigned width, const uint8_t* packed, size_t count, Bytes escapes, uint8_t* out) {
  return with_width(width, [&](auto fixed) HWY_ATTR {
    return (escapes.data() == nullptr ? unpack_bits<fixed, false> : unpack_bits<fixed, true>)(packed, count, escapes,
                                                                                              out);
  });
}

inline size_t partition(unsigned width, const uint8_t* in, size_t count, uint8_t* flags, uint8_t* lows,
                        uint8_t* highs) {
  const ByteVector limit = hn::Set(d8, static_cast<uint8_t>(1 << width));
  size_t passed = 0;
  for (size_t i = 0; i < count; i += vector_bytes) {
    const ByteVector v = get_before(in, i, count);
    const uint64_t high = bits_of(d8, hn::Eq(hn::Min(v, limit), limit));
    store(high, flags + i / 8);
    compress(v, ~high, lows + i - passed);
    compress(hn::Sub(v, limit), high, highs + passed);
    passed += hwy::PopCount(high);
  }
  return passed;
}

inline size_t merge(unsigned width, const uint8_t* flags, Bytes lows, Bytes highs, size_t count, uint8_t* out) {
  const ByteVector limit = hn::Set(d8, static_cast<uint8_t>(1 << width));
  size_t passed = 0;
  for (size_t i = 0; i < count; i += vector_bytes) {
    const uint64_t high = load<uint64_t>(flags + i / 8) & low_bits(std::min(vector_bytes, count - i));
    const ByteVector large = hn::Add(expand(high, highs, passed), limit);
    put(d8, hn::IfThenElse(mask_of(high), large, expand(~high, lows, i - passed)), out, i);
    passed += hwy::PopCount(high);
  }
  return passed;
}

template <int distance>
HWY_INLINE hn::Vec<WordTag> swap_bits(hn::Vec<WordTag> words, uint64_t lower) {
  const auto differing = hn::And(hn::Xor(words, hn::ShiftRight<distance>(words)), hn::Set(d64, lower));
  return hn::Xor(hn::Xor(words, differing), hn::ShiftLeft<distance>(differing));
}

/// Turns each eight bytes into their eight bit planes, and back.
HWY_INLINE hn::Vec<WordTag> transpose_bits(hn::Vec<WordTag> words) {
#if HWY_TARGET == HWY_AVX3_DL
  // Every processor with VBMI2 has GFNI, though Highway 1.0.3 does not enable it.
  const ByteVector reversed = hn::TableLookupBytes(hn::BitCast(d8, words), hn::Xor(iota(d8), hn::Set(d8, 7)));
  asm("vgf2p8affineqb $0, %2, %1, %0"
      : "=v"(words.raw)
      : "v"(hn::Set(d64, 0x8040'2010'0804'0201).raw), "v"(reversed.raw));
  return words;
#else
  words = swap_bits<7>(words, 0x00aa'00aa'00aa'00aa);
  words = swap_bits<14>(words, 0x0000'cccc'0000'cccc);
  return swap_bits<28>(words, 0x0000'0000'f0f0'f0f0);
#endif
}

/// Given which planes the groups use, those below each group's top one.
constexpr uint64_t below_top(uint64_t used) { return (used >> 1) & 0x7f7f'7f7f'7f7f'7f7f; }

inline GroupSizes pack_groups(const uint8_t* in, size_t count, uint8_t* widths, uint8_t* tops, uint8_t* lower) {
  const hn::Rebind<uint8_t, WordTag> width_tag;
  GroupSizes sizes;
  for (size_t i = 0; i < count; i += vector_bytes) {
    const auto planes = transpose_bits(hn::BitCast(d64, get_before(in, i, count)));
    auto smeared = hn::Or(planes, hn::ShiftRight<8>(planes));
    smeared = hn::Or(smeared, hn::ShiftRight<16>(smeared));
    smeared = hn::Or(smeared, hn::ShiftRight<32>(smeared));
    const ByteVector kept = hn::Min(hn::BitCast(d8, smeared), hn::Set(d8, 1));
    put(width_tag, cut(width_tag, hn::SumsOf8(kept)), widths, i / 8);
    const uint64_t used = bits_of(d8, hn::Ne(kept, hn::Zero(d8)));
    const uint64_t below = below_top(used);
    compress(hn::BitCast(d8, planes), used ^ below, tops + sizes.tops);
    compress(hn::BitCast(d8, planes), below, lower + sizes.lower);
    sizes.tops += hwy::PopCount(used ^ below);
    sizes.lower += hwy::PopCount(below);
  }
  return sizes;
}

inline GroupSizes measure_groups(Bytes widths) {
  auto sums = hn::Zero(d64);
  size_t tops = 0;
  for (size_t i = 0; i < widths.size(); i += vector_bytes) {
    const ByteVector v = get_before(widths.data(), i, widths.size());
    sums = hn::Add(sums, hn::SumsOf8(v));
    tops += hn::CountTrue(d8, hn::Ne(v, hn::Zero(d8)));
  }
  return {tops, hn::GetLane(hn::SumOfLanes(d64, sums)) - tops};
}

inline GroupSizes unpack_groups(const uint8_t* widths, Bytes tops, Bytes lower, size_t count, uint8_t* out) {
  const ByteVector group = hn::ShiftRight<3>(iota(d8));
  const ByteVector ordinal = hn::Add(hn::And(iota(d8), hn::Set(d8, 7)), hn::Set(d8, 1));
  GroupSizes read;
  for (size_t i = 0; i < count; i += vector_bytes) {
    const ByteVector width = hn::TableLookupBytes(hn::BitCast(d8, hn::Set(d64, load<uint64_t>(widths + i / 8))), group);
    const uint64_t top = bits_of(d8, hn::Eq(ordinal, width));
    const uint64_t below = bits_of(d8, hn::Lt(ordinal, width));
    const ByteVector planes = hn::Or(expand(top, tops, read.tops), expand(below, lower, read.lower));
    put(d64, transpose_bits(hn::BitCast(d64, planes)), out + i);
    read.tops += hwy::PopCount(top);
    read.lower += hwy::PopCount(below);
  }
  return read;
}

}  // namespace tensorstash::filters::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
