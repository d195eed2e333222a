#pragma once

#include <algorithm>
#include <bit>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "codec/filters/planner.h"

/// Made-up fields of many characters. They use no library distribution, so a seed gives the same bytes everywhere.
namespace tensorstash::filter_samples {

using Random = std::mt19937_64;
using Shape = std::vector<uint64_t>;

struct Array {
  DType dtype;
  Shape shape;
  Buffer data;

  Part part() const { return {dtype, shape, 0, data.size()}; }
  Sample sample() const { return {part(), data.data()}; }
};

/// Calls `value(index)` for each item, in order.
template <typename Value>
Array filled(DType dtype, Shape shape, Value value) {
  size_t count = 1;
  for (const uint64_t extent : shape) count *= extent;
  Array array{dtype, std::move(shape), {}};
  for (size_t i = 0; i < count; ++i) array.data.put_fixed(value(i));
  return array;
}

/// Roughly normal, with a standard deviation of `spread`.
inline int64_t bell(Random& random, int64_t spread) {
  int64_t sum = 0;
  for (int i = 0; i < 12; ++i) sum += static_cast<int64_t>(random() % 65537) - 32768;
  return sum * spread / 65536;
}

/// Below 2^bits, and about as likely to have one bit length as another.
inline int64_t skewed(Random& random, unsigned bits) {
  const uint64_t length = 1 + random() % bits;
  return static_cast<int64_t>(random() >> (64 - length));
}

inline float gaussian(Random& random) { return static_cast<float>(bell(random, 1 << 30)) / 1e9F; }
inline uint16_t bfloat16_of(float value) { return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16); }

constexpr uint64_t side = 96;
constexpr size_t pixels = side * side;

/// Three planes that share their rows, columns and grain.
inline std::vector<uint8_t> picture(Random& random) {
  std::vector<int64_t> walk(2 * side);
  for (size_t i = 1; i < walk.size(); ++i) walk[i] = walk[i - 1] + bell(random, 9);
  std::vector<uint8_t> planes(3 * pixels);
  for (size_t i = 0; i < pixels; ++i) {
    const int64_t grey = walk[i / side] + walk[side + i % side] + bell(random, i / side % 16 < 8 ? 1 : 6);
    for (size_t c = 0; c < 3; ++c) planes[c * pixels + i] = static_cast<uint8_t>(grey + static_cast<int64_t>(40 * c));
  }
  return planes;
}

inline float normalised(uint8_t level, size_t channel) {
  return (static_cast<float>(level) / 255 - static_cast<float>(41 + 3 * channel) / 100) / 0.237F;
}

/// A smooth signal that swells and fades, as 16-bit samples.
template <typename Value>
Array sound(Random& random, DType dtype, Value value) {
  int64_t level = 0;
  int64_t slope = 0;
  return filled(dtype, {12'000}, [&](size_t i) {
    slope += bell(random, int64_t{2} << (i / 500 % 6)) - slope / 16 - level / 64;
    level += slope;
    return value(std::clamp<int64_t>(level, -32767, 32767));
  });
}

/// 1,000 ids whose end is padding.
template <typename Id>
Array tokens(Random& random, DType dtype, Id padding) {
  const size_t used = 500 + random() % 500;
  return filled(dtype, {1000}, [&](size_t i) { return i < used ? static_cast<Id>(skewed(random, 15)) : padding; });
}

struct Kind {
  std::string name;
  /// How the description of its first plan starts; empty if filters cannot help.
  std::string filters;
  /// A ratio that the filters should reach.
  double ratio;
  Array (*make)(Random&);
  Codec codec = Codec::snappy;
};

inline Array picture_f32(Random& random) {
  const auto planes = picture(random);
  return filled(DType::float32, {3, side, side}, [&](size_t i) { return normalised(planes[i], i / pixels); });
}

inline Array gaussian_f32(Random& random) {
  return filled(DType::float32, {3, side, side}, [&](size_t) { return gaussian(random); });
}

inline Array own_range_f32(Random& random) {
  const auto planes = picture(random);
  const float spread = 50 + gaussian(random);
  return filled(DType::float32, {3, side, side},
                [&](size_t i) { return (static_cast<float>(planes[i]) - 99.3F) / spread; });
}

/// Phrases that come back within an element.
inline Array phrases(Random& random) {
  std::vector<int32_t> words(400);
  for (int32_t& word : words) word = static_cast<int32_t>(random() % 60'000);
  size_t next = 0;
  return filled(DType::int32, {4000}, [&](size_t i) {
    if (i % 10 == 0) next = random() % 40 * 10;
    return words[next++];
  });
}

/// Between them, these bring out every filter.
inline const std::vector<Kind>& kinds() {
  using enum DType;
  static const std::vector<Kind> all = {
      {"picture_f32", "table+delta", 12, picture_f32},
      {"picture_channels_last", "table+planar+delta", 12,
       [](Random& random) {
         const auto planes = picture(random);
         return filled(float32, {side, side, 3},
                       [&](size_t i) { return normalised(planes[i % 3 * pixels + i / 3], i % 3); });
       }},
      {"picture_u8", "delta", 3,
       [](Random& random) {
         const auto planes = picture(random);
         return filled(uint8, {3, side, side}, [&](size_t i) { return planes[i]; });
       }},
      {"picture_with_own_range", "own-table+delta", 8, own_range_f32},
      {"sound_binary_scale", "scale+delta", 4,
       [](Random& random) { return sound(random, float32, [](int64_t v) { return static_cast<float>(v) / 32768; }); }},
      {"sound_odd_scale", "scale+delta", 4,
       [](Random& random) { return sound(random, float32, [](int64_t v) { return static_cast<float>(v) / 32767; }); }},
      {"prices", "scale+delta", 8,
       [](Random& random) {
         return sound(random, float64, [](int64_t v) { return static_cast<double>(v + 90'000) / 100; });
       }},
      {"tokens", "narrow+byteplanes+trim", 7, [](Random& random) { return tokens<int64_t>(random, int64, 0); }},
      {"labels", "narrow+byteplanes+trim", 3.4, [](Random& random) { return tokens<int32_t>(random, int32, -100); }},
      {"phrases", "narrow+snappy", 4, phrases},
      {"phrases_zstd", "narrow+zstd", 7, phrases, Codec::zstd},
      {"timestamps", "narrow+delta", 5,
       [](Random& random) {
         int64_t now = 1'700'000'000'000;
         return filled(int64, {1000}, [&](size_t) { return now += 1000 + bell(random, 20); });
       }},
      {"class_id", "narrow", 7.9,
       [](Random& random) { return filled(int64, {}, [&](size_t) { return static_cast<int64_t>(random() % 100); }); }},
      {"few_floats", "table", 3.5,
       [](Random& random) {
         return filled(float32, {13}, [&](size_t) {
           return random() % 40 == 0 ? gaussian(random) : 7 / static_cast<float>(3 + skewed(random, 5));
         });
       }},
      {"sprite", "bitpack", 1.8,
       [](Random& random) {
         const size_t left = random() % 16;
         return filled(uint8, {32, 32},
                       [&](size_t i) { return static_cast<uint8_t>(i % 32 - left < 14 ? random() : 0); });
       }},
      {"embeddings_bf16", "byteplanes+bitpack", 1.47,
       [](Random& random) {
         return filled(bfloat16, {32, 256}, [&](size_t) { return bfloat16_of(gaussian(random)); });
       }},
      {"upcast_bf16", "byteplanes+bitpack", 2.9,
       [](Random& random) {
         return filled(float32, {32, 256}, [&](size_t) { return uint32_t{bfloat16_of(gaussian(random))} << 16; });
       }},
      {"complex", "byteplanes+bitpack", 1.17,
       [](Random& random) {
         return filled(complex64, {2000}, [&](size_t) { return std::array{gaussian(random), gaussian(random)}; });
       }},
      {"noise", "", 1,
       [](Random& random) { return filled(uint32, {3000}, [&](size_t) { return static_cast<uint32_t>(random()); }); }},
  };
  return all;
}

}  // namespace tensorstash::filter_samples
