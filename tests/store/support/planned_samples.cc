#include "tests/store/support/planned_samples.h"

#include "codec/filters/table.h"

namespace tensorstash::test {
namespace {

using namespace filters;
using MapKind = ValueMap::Kind;

constexpr uint64_t channels = 3;

float table_value(uint64_t level, uint64_t channel) { return static_cast<float>(level * 8 + channel) / 64; }

ValueMap table_map() {
  Table table(sizeof(float), channels);
  for (uint64_t channel = 0; channel < channels; ++channel) {
    for (uint64_t level = 0; level < 16; ++level) {
      table.add(channel, std::bit_cast<uint32_t>(table_value(level, channel)));
    }
  }
  return {MapKind::table, 4, 1, 1, 0, 1, std::make_shared<SharedTable>(std::move(table))};
}

}  // namespace

std::vector<PlannedSample> planned_samples(uint64_t rows, uint64_t columns) {
  using enum Step::Kind;
  const std::vector<uint64_t> shape = {rows, columns, channels};
  // Below 16 and mostly below 2, with a run at the end.
  const auto level = [count = rows * columns * channels](uint64_t i) -> uint8_t {
    return i >= count * 2 / 3 ? 1 : noise(i) % (noise(~i) % 8 == 0 ? 16 : 2);
  };
  const Leaf levels = array_of(DType::uint8, shape, level);
  const Leaf integers = array_of(DType::int64, shape, [&](uint64_t i) { return int64_t{level(i)} * 100 - 700; });
  // Item 5 of each is a patch.
  const Leaf sixty_fourths =
      array_of(DType::float32, shape, [&](uint64_t i) { return i == 5 ? -0.0F : table_value(level(i), i % channels); });
  const Leaf eighths = array_of(DType::float64, shape, [&](uint64_t i) { return i == 5 ? 0.1 : level(i) * 0.125; });
  const Leaf signed_bits =
      array_of(DType::bfloat16, shape, [&](uint64_t i) { return static_cast<uint16_t>(level(i) | (i % 2) << 15); });

  const Chain packed = {{bits}};
  const Chain side = {{trim}, {raw}};
  const std::array<uint8_t, 3> commonest = {1, 0, 7};
  const ValueMap narrow = {MapKind::narrow, 8, 2, 0, -700};
  std::vector<PlannedSample> samples;
  for (const Chain& chain : std::vector<Chain>{{Step::ranking(commonest), {bits}},
                                               {{delta}, {zstd}},
                                               {{tier, 3}, {raw}},
                                               {{tier, 1, {}, {}, side}, {bits}},
                                               {{bucket, 2}, {raw}},
                                               {{groups, 0, {}, {}, side}, {bits}},
                                               {{trim}, {raw}},
                                               {{snappy}}}) {
    samples.push_back({{.chains = {chain}}, levels});
  }
  samples.push_back({{narrow, {false, {0}, Fold::zigzag}, Codec::none, {packed, packed}}, integers});
  samples.push_back({{narrow, {true, {0, 1, 2}, Fold::none}, Codec::none, {packed, packed}}, integers});
  samples.push_back({{narrow, {}, Codec::snappy}, integers});
  samples.push_back({{narrow, {}, Codec::zstd}, integers});
  samples.push_back(
      {{{MapKind::identity, 2, 2}, {false, {}, Fold::rotate}, Codec::none, {packed, packed}}, signed_bits});
  samples.push_back({{{MapKind::divided, 4, 1, 0, 0, 64}, {}, Codec::none, {packed}}, sixty_fourths});
  samples.push_back({{{MapKind::multiplied, 8, 1, 0, 0, 0.125}, {}, Codec::none, {packed}}, eighths});
  samples.push_back({{{MapKind::own_table, 4, 1, 1}, {}, Codec::none, {packed}}, sixty_fourths});
  samples.push_back({{table_map(), {}, Codec::none, {packed}}, sixty_fourths});
  return samples;
}

}  // namespace tensorstash::test
