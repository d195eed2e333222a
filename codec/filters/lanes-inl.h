// Kernels that predict lanes and split them into byte planes.
#if defined(TENSORSTASH_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSTASH_LANES_INL_H
#undef TENSORSTASH_LANES_INL_H
#else
#define TENSORSTASH_LANES_INL_H
#endif

#include "codec/filters/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorstash::filters::HWY_NAMESPACE {

template <typename Lane, size_t channels>
void deinterleave_channels(const uint8_t* in, size_t count, uint8_t* out) {
  const hn::ScalableTag<Lane> d;
  const size_t pixels = count / channels;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= pixels; i += hn::Lanes(d)) {
    const auto* from = reinterpret_cast<const Lane*>(in) + i * channels;
    std::array<hn::Vec<decltype(d)>, channels> v{};
    if constexpr (channels == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
    if constexpr (channels == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
    if constexpr (channels == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
    for (size_t c = 0; c < channels; ++c) put(d, v[c], out, c * pixels + i);
  }
  HWY_UNROLL(1)
  for (i *= channels; i < count; ++i) {
    store(load<Lane>(in + i * sizeof(Lane)), out + (i % channels * pixels + i / channels) * sizeof(Lane));
  }
}

template <typename Lane, size_t channels>
void interleave_channels(const uint8_t* in, size_t count, uint8_t* out) {
  const hn::ScalableTag<Lane> d;
  const size_t pixels = count / channels;
  const auto write = [&](size_t i, uint8_t* bytes) HWY_ATTR {
    const auto plane = [&](size_t c) HWY_ATTR { return get(d, in, c * pixels + i); };
    auto* to = reinterpret_cast<Lane*>(bytes);
    if constexpr (channels == 2) hn::StoreInterleaved2(plane(0), plane(1), d, to);
    if constexpr (channels == 3) hn::StoreInterleaved3(plane(0), plane(1), plane(2), d, to);
    if constexpr (channels == 4) hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), d, to);
  };
  constexpr size_t pixel_bytes = channels * sizeof(Lane);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= pixels; i += hn::Lanes(d)) write(i, out + i * pixel_bytes);
  HWY_ALIGN std::array<uint8_t, channels * vector_bytes> last;
  write(i, last.data());
  std::memcpy(out + i * pixel_bytes, last.data(), (pixels - i) * pixel_bytes);
}

template <typename Lane>
void deinterleave(size_t channels, const uint8_t* in, size_t count, uint8_t* out) {
  if (channels == 2) deinterleave_channels<Lane, 2>(in, count, out);
  if (channels == 3) deinterleave_channels<Lane, 3>(in, count, out);
  if (channels == 4) deinterleave_channels<Lane, 4>(in, count, out);
}

template <typename Lane>
void interleave(size_t channels, const uint8_t* in, size_t count, uint8_t* out) {
  if (channels == 2) interleave_channels<Lane, 2>(in, count, out);
  if (channels == 3) interleave_channels<Lane, 3>(in, count, out);
  if (channels == 4) interleave_channels<Lane, 4>(in, count, out);
}

template <typename Lane>
void delta(size_t stride, const uint8_t* in, size_t count, uint8_t* out) {
  const hn::ScalableTag<Lane> d;
  for (size_t i = 0; i < std::min(stride, count); i += hn::Lanes(d)) put(d, get(d, in, i), out, i);
  for (size_t i = stride; i < count; i += hn::Lanes(d)) put(d, hn::Sub(get(d, in, i), get(d, in, i - stride)), out, i);
}

/// For strides of a vector or more.
template <class D>
HWY_INLINE void undelta_far(D d, size_t stride, const uint8_t* in, size_t done, size_t count, uint8_t* out) {
  constexpr size_t size = sizeof(hn::TFromD<D>);
  const size_t first = std::min(stride - std::min(stride, done), count);
  uint8_t* const to = out + done * size;
  if (first > 0 && in != to) std::memcpy(to, in, first * size);
  emit(d, first, count, to, [=](size_t i) HWY_ATTR { return hn::Add(get(d, in, i), get(d, out, done + i - stride)); });
}

/// For strides within a vector: a prefix sum in `rounds` doublings, plus the last stride of the vector before.
template <typename Lane, size_t rounds = 1>
void undelta_near(size_t stride, const uint8_t* in, size_t done, size_t count, uint8_t* out) {
  constexpr PermuteTag bytes;
  constexpr size_t size = hn::MaxLanes(bytes);
  const hn::Repartition<Lane, PermuteTag> d;
  const size_t distance = stride * sizeof(Lane);
  if constexpr (sizeof(Lane) << rounds < size) {
    if (distance << rounds < size) return undelta_near<Lane, rounds + 1>(stride, in, done, count, out);
  }
  std::array<hn::Vec<PermuteTag>, rounds> earlier{};
  auto phase = iota(bytes);
  for (size_t round = rounds; round-- > 0;) {
    const auto reach = hn::Set(bytes, static_cast<uint8_t>(distance << round));
    earlier[round] = hn::Sub(iota(bytes), reach);
    phase = hn::Min(phase, hn::Sub(phase, reach));
  }
  const auto carried = hn::Add(phase, hn::Set(bytes, static_cast<uint8_t>(size - distance)));
  const auto moved = [&](auto v, auto indices)
                         HWY_ATTR { return hn::BitCast(d, permute(hn::BitCast(bytes, v), indices)); };
  auto sums = done == 0 ? hn::Zero(d) : get(d, out, done - hn::Lanes(d));
  emit(d, 0, count, out + done * sizeof(Lane), [&](size_t i) HWY_ATTR {
    auto v = get(d, in, i);
    for (const auto& indices : earlier) v = hn::Add(v, moved(v, indices));
    return sums = hn::Add(v, moved(sums, carried));
  });
}

template <typename Lane>
void undelta(size_t stride, const uint8_t* in, size_t done, size_t count, uint8_t* out) {
  const size_t distance = stride * sizeof(Lane);
  if (distance < hn::MaxLanes(PermuteTag())) return undelta_near<Lane>(stride, in, done, count, out);
  if (distance < vector_bytes) return undelta_far(hn::Repartition<Lane, PermuteTag>(), stride, in, done, count, out);
  undelta_far(hn::ScalableTag<Lane>(), stride, in, done, count, out);
}

/// Calls `body` with `fold` as a constant.
template <class Body>
HWY_INLINE void with_fold(Fold fold, Body body) {
  if (fold == Fold::none) body(std::integral_constant<Fold, Fold::none>());
  if (fold == Fold::zigzag) body(std::integral_constant<Fold, Fold::zigzag>());
  if (fold == Fold::rotate) body(std::integral_constant<Fold, Fold::rotate>());
}

template <typename Lane>
void split(Fold fold, const uint8_t* lanes, size_t count, uint8_t* planes, size_t pitch) {
  const hn::ScalableTag<Lane> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  with_fold(fold, [=](auto fixed) HWY_ATTR {
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      auto v = get(d, lanes, i);
      const auto sign = hn::ShiftRight<8 * sizeof(Lane) - 1>(v);
      if constexpr (fixed == Fold::zigzag) v = hn::Xor(hn::Add(v, v), hn::Sub(hn::Zero(d), sign));
      if constexpr (fixed == Fold::rotate) v = hn::Or(hn::Add(v, v), sign);
      for (size_t k = 0; k < sizeof(Lane); ++k) {
        put(bytes, cut(bytes, v), planes + k * pitch, i);
        if constexpr (sizeof(Lane) > 1) v = hn::ShiftRight<8>(v);
      }
    }
  });
}

/// Makes lanes of `size` bytes from the vectors that `plane(k)` gives, the lowest bytes first.
template <size_t size, size_t first = 0, class Plane>
HWY_INLINE std::array<ByteVector, size> lanes_from(Plane plane) {
  if constexpr (size == 1) {
    return {plane(first)};
  } else {
    constexpr size_t half = size / 2;
    const std::array<ByteVector, half> low = lanes_from<half, first>(plane);
    const std::array<ByteVector, half> high = lanes_from<half, first + half>(plane);
    std::array<ByteVector, size> lanes{};
    for (size_t j = 0; j < half; ++j) zip<half>(low[j], high[j], lanes[2 * j], lanes[2 * j + 1]);
    return lanes;
  }
}

/// Calls `finish(vector, index)` for each vector of lanes that the planes make, and writes what it returns.
template <class D, class Finish>
HWY_INLINE void emit_joined(D d, const uint8_t* const* planes, size_t count, uint8_t* lanes, Finish finish) {
  constexpr size_t size = sizeof(hn::TFromD<D>);
  std::array<const uint8_t*, size> from;  // A copy, which stores to `lanes` cannot alias.
  std::copy_n(planes, size, from.begin());
  const auto joined = [&](size_t i)
                          HWY_ATTR { return lanes_from<size>([&](size_t k) HWY_ATTR { return get(d8, from[k], i); }); };
  size_t i = 0;
  while (i + vector_bytes <= count) {
    for (const ByteVector v : joined(i)) {
      put(d, finish(hn::BitCast(d, v), i), lanes, i);
      i += hn::Lanes(d);
    }
  }
  if (i == count) return;
  const std::array<ByteVector, size> last = joined(i);
  emit(d, i, count, lanes,
       [&](size_t at) HWY_ATTR { return finish(hn::BitCast(d, last[(at - i) / hn::Lanes(d)]), at); });
}

template <typename Lane>
void join(Fold fold, const uint8_t* const* planes, size_t stride, size_t count, uint8_t* lanes) {
  const hn::ScalableTag<Lane> d;
  with_fold(fold, [=](auto fixed) HWY_ATTR {
    const auto unfold = [=](auto v, size_t /*index*/) HWY_ATTR {
      const auto half = hn::ShiftRight<1>(v);
      if constexpr (fixed == Fold::zigzag) v = hn::Xor(half, hn::Sub(hn::Zero(d), hn::And(v, hn::Set(d, 1))));
      if constexpr (fixed == Fold::rotate) v = hn::Or(half, hn::ShiftLeft<8 * sizeof(Lane) - 1>(v));
      return v;
    };
    if (stride == 0) return emit_joined(d, planes, count, lanes, unfold);
    const uint8_t* earlier = lanes - stride * sizeof(Lane);
    emit_joined(d, planes, count, lanes,
                [=](auto v, size_t i) HWY_ATTR { return hn::Add(unfold(v, i), get(d, earlier, i)); });
  });
}

}  // namespace tensorstash::filters::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
