// Kernels that turn values into lanes and back.
#if defined(TENSORSTASH_MAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSTASH_MAPS_INL_H
#undef TENSORSTASH_MAPS_INL_H
#else
#define TENSORSTASH_MAPS_INL_H
#endif

#include "codec/filters/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorstash::filters::HWY_NAMESPACE {

/// A narrow or scaled map between unsigned types.
template <typename Value, typename Lane, ValueMap::Kind kind>
class Narrowing {
 public:
  static constexpr hn::ScalableTag<Value> values{};
  static constexpr hn::Rebind<Lane, hn::ScalableTag<Value>> lanes{};
  using Values = hn::Vec<hn::ScalableTag<Value>>;
  using Lanes = hn::Vec<hn::Rebind<Lane, hn::ScalableTag<Value>>>;

  explicit Narrowing(const ValueMap& map)
      : base_(static_cast<Value>(map.base)), factor_(static_cast<Float>(map.factor)) {}

  /// A guess, which holds if `value_of` gives the same bits back.
  HWY_INLINE Lanes lane_of(Values v) const {
    if constexpr (kind != ValueMap::Kind::narrow) {
      const Float inverse = kind == ValueMap::Kind::divided ? factor_ : 1 / factor_;
      const auto scaled = hn::Round(hn::Mul(hn::BitCast(floats, v), hn::Set(floats, inverse)));
      // Targets convert what is out of range in different ways.
      const auto in_range = hn::Lt(hn::Abs(scaled), hn::Set(floats, Float{0x1p31}));
      v = hn::BitCast(values, hn::ConvertTo(integers, hn::IfThenElseZero(in_range, scaled)));
    }
    return cut(lanes, v);
  }

  HWY_INLINE Values value_of(Lanes lane) const {
    const auto above_base = hn::Sub(lane, hn::Set(lanes, static_cast<Lane>(base_)));
    const Values v = hn::Add(extend(values, above_base), hn::Set(values, base_));
    if constexpr (kind == ValueMap::Kind::narrow) {
      return v;
    } else {
      const auto whole = hn::ConvertTo(floats, hn::BitCast(integers, v));
      const auto factor = hn::Set(floats, factor_);
      return hn::BitCast(values, kind == ValueMap::Kind::divided ? hn::Div(whole, factor) : hn::Mul(whole, factor));
    }
  }

 private:
  using Float = std::conditional_t<sizeof(Value) == 8, double, float>;
  static constexpr hn::ScalableTag<Float> floats{};
  static constexpr hn::ScalableTag<std::make_signed_t<Value>> integers{};

  Value base_;
  Float factor_;
};

/// Calls `body` with the Narrowing for a valid map.
template <typename Lane, typename Value = uint16_t, class Body>
HWY_INLINE void with_narrowing(const ValueMap& map, Body body) {
  using enum ValueMap::Kind;
  if constexpr (sizeof(Value) < 8) {
    if (map.value_bytes > sizeof(Value)) return with_narrowing<Lane, hwy::MakeWide<Value>>(map, body);
  }
  if constexpr (sizeof(Lane) < sizeof(Value)) {
    if (map.kind == narrow) body(Narrowing<Value, Lane, narrow>(map));
  }
  if constexpr (sizeof(Value) >= 4 && sizeof(Lane) <= 4) {
    if (map.kind == divided) body(Narrowing<Value, Lane, divided>(map));
    if (map.kind == multiplied) body(Narrowing<Value, Lane, multiplied>(map));
  }
}

template <typename Lane>
bool narrow(const ValueMap& map, const uint8_t* values, size_t count, uint8_t* lanes, Patches& patches) {
  with_narrowing<Lane>(map, [=, &patches](auto narrowing) HWY_ATTR {
    const auto d = narrowing.values;
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      const auto v = get(d, values, i);
      const auto lane = narrowing.lane_of(v);
      put(narrowing.lanes, lane, lanes, i);
      const auto wrong = hn::Ne(narrowing.value_of(lane), v);
      if (HWY_LIKELY(hn::AllFalse(d, wrong))) continue;
      for (uint64_t bits = bits_of(d, wrong) & low_bits(count - i); bits != 0; bits &= bits - 1) {
        if (!patches.add(i + std::countr_zero(bits))) return;
      }
    }
  });
  return patches.positions.size() <= patches.most;
}

template <typename Lane>
void widen(const ValueMap& map, const uint8_t* lanes, size_t count, uint8_t* values) {
  with_narrowing<Lane>(map, [=](auto narrowing) HWY_ATTR {
    emit(narrowing.values, 0, count, values,
         [=](size_t i) HWY_ATTR { return narrowing.value_of(get(narrowing.lanes, lanes, i)); });
  });
}

/// Looking up each byte of the lanes by itself takes VBMI to be worth it.
template <typename Lane>
constexpr bool has_lane_table = HWY_TARGET == HWY_AVX3_DL && (sizeof(Lane) == 2 || sizeof(Lane) == 4);

/// Returns a function from a vector of indices to the vectors of their lanes, in a table of 256.
template <typename Lane>
HWY_INLINE auto lane_table(const uint8_t* table) {
  HWY_ALIGN std::array<uint8_t, 256 * sizeof(Lane)> planes;
  split<Lane>(Fold::none, table, 256, planes.data(), 256);
  const auto plane = [&](size_t k) HWY_ATTR { return ByteTable(planes.data() + 256 * (k % sizeof(Lane))); };
  return [bytes = std::array{plane(0), plane(1), plane(2), plane(3)}](ByteVector at)
             HWY_ATTR { return lanes_from<sizeof(Lane)>([&](size_t k) HWY_ATTR { return bytes[k][at]; }); };
}

template <typename Lane>
[[gnu::flatten]] size_t look_up(const uint8_t* table, const uint8_t* indices, size_t count, uint8_t* lanes) {
  size_t i = 0;
  if constexpr (has_lane_table<Lane>) {
    for (const auto lanes_at = lane_table<Lane>(table); i + vector_bytes <= count; i += vector_bytes) {
      const auto found = lanes_at(get(d8, indices, i));
      for (size_t j = 0; j < found.size(); ++j) put(d8, found[j], lanes, i * sizeof(Lane) + j * vector_bytes);
    }
  }
  return i;
}

template <typename Lane>
[[gnu::flatten]] size_t find(const PerfectHash& hash, const uint8_t* table, const uint8_t* lanes, size_t count,
                             uint8_t* indices) {
  const hn::ScalableTag<Lane> d;
  const hn::ScalableTag<uint16_t> d16;
  const auto lanes_at = lane_table<Lane>(table);
  const ByteTable shifts(hash.shifts.data());
  const ByteTable positions(hash.positions.data());
  const auto multiplier = hn::Set(d, static_cast<Lane>(hash.multiplier));
  const auto product = [&](size_t i) HWY_ATTR { return hn::BitCast(d16, hn::Mul(get(d, lanes, i), multiplier)); };
  const auto top_halves = [&](size_t i) HWY_ATTR {
    return hn::BitCast(d8, sizeof(Lane) == 2 ? product(i) : hn::ConcatOdd(d16, product(i + hn::Lanes(d)), product(i)));
  };
  size_t i = 0;
  for (; i + vector_bytes <= count; i += vector_bytes) {
    const ByteVector first = top_halves(i);
    const ByteVector second = top_halves(i + vector_bytes / 2);
    const ByteVector at =
        positions[hn::Add(hn::ConcatEven(d8, second, first), shifts[hn::ConcatOdd(d8, second, first)])];
    const auto found = lanes_at(at);
    ByteVector wrong = hn::Zero(d8);
    for (size_t j = 0; j < found.size(); ++j) {
      wrong = hn::Or(wrong, hn::Xor(found[j], get(d8, lanes, i * sizeof(Lane) + j * vector_bytes)));
    }
    if (!hn::AllTrue(d8, hn::Eq(wrong, hn::Zero(d8)))) break;
    put(d8, at, indices, i);
  }
  return i;
}

template <typename Lane>
constexpr decltype(LaneKernels::find) find_kernel() {
  if constexpr (has_lane_table<Lane>) return find<Lane>;
  return nullptr;
}

}  // namespace tensorstash::filters::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
