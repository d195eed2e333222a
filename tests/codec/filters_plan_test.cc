// Any valid plan must give back any part that it takes, so these tests draw plans at random rather than ask a planner.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cfenv>
#include <numeric>
#include <set>

#include "codec/filters/chain.h"
#include "codec/filters/table.h"
#include "codec/limits.h"
#include "tests/codec/filter_samples.h"

namespace tensorstash::filters {
namespace {

using filter_samples::Array;
using filter_samples::Random;
using filter_samples::Shape;
using MapKind = ValueMap::Kind;

template <typename T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

Chain random_chain(Random& random, bool is_side) {
  Chain chain;
  for (size_t steps = random() % 16 == 0 ? steps_max - 1 : random() % 4; steps > 0; --steps) {
    Step step{static_cast<Step::Kind>(random() % static_cast<size_t>(Step::Kind::raw))};
    if (step.has_width()) step.width = static_cast<uint8_t>(1 + random() % (random() % 2 == 0 ? 7 : 2));
    if (step.has_side() && !is_side) step.side = random_chain(random, true);
    if (step.kind == Step::Kind::rank) {
      std::vector<uint8_t> leading(pick<size_t>(random, {3, 20, 256}));
      std::iota(leading.begin(), leading.end(), 0);
      std::shuffle(leading.begin(), leading.end(), random);
      step = Step::ranking(leading);
    }
    chain.push_back(std::move(step));
  }
  using enum Step::Kind;
  chain.push_back({pick(random, {raw, raw, bits, bits, bits, snappy, zstd})});
  return chain;
}

/// A plan, and a part of a field whose values mostly suit it.
class Case {
 public:
  explicit Case(uint64_t seed) : random_(seed) {
    using enum DType;
    dtype_ = pick(random_, {uint8, int16, bfloat16, int32, int64, float32, float32, float64, complex64, complex128});
    size_t items = 1;
    if (random_() % 8 == 0) shape_.push_back(items = 40 + random_() % 100);
    const size_t items_max = 1500 * items;
    for (size_t rank = random_() % 5; rank > 0 && items < items_max; --rank) {
      shape_.push_back(pick<uint64_t>(random_, {1, 2, 3, 4, 17, 64, 1 + random_() % 70, 1 + random_() % 40}));
      items *= shape_.back();
    }
    const size_t first = random_() % 3 == 0 ? random_() % items : 0;
    const size_t count = std::min<size_t>(first == 0 ? items : 1 + random_() % (items - first), 30'000);
    part = {dtype_, shape_, first * item_bytes(dtype_), count * item_bytes(dtype_)};
    choose_map();
    fill();
    if (plan.map.kind == MapKind::table) learn_table();
    choose_coding();
  }
  Case(const Case&) = delete;

  const uint8_t* data() const { return storage_.data() + misalignment_; }

  Plan plan;
  Part part;

 private:
  void choose_map() {
    const auto size = static_cast<uint8_t>(value_bytes(dtype_));
    ValueMap& map = plan.map;
    map = {static_cast<MapKind>(size == 1 ? 0 : random_() % 6), size, 1};
    if (map.is_scaled() && size < 4) map.kind = MapKind::identity;
    if (map.kind == MapKind::identity) map.lane_bytes = size;
    if (map.kind == MapKind::narrow) map.lane_bytes = std::min<uint8_t>(pick<uint8_t>(random_, {1, 2, 4}), size / 2);
    if (map.is_scaled()) map.lane_bytes = pick<uint8_t>(random_, {1, 2, 4});
    map.base = pick<int64_t>(random_, {0, -128, 1000});
    map.factor = pick(random_, {0x1p-15, 255.0, 32767.0, 0.1});
    map.channel_axis = static_cast<uint8_t>(random_() % 4);
  }

  template <typename Float>
  uint64_t scaled(int64_t whole) const {
    const auto factor = static_cast<Float>(plan.map.factor);
    const Float value =
        plan.map.kind == MapKind::divided ? static_cast<Float>(whole) / factor : static_cast<Float>(whole) * factor;
    return std::bit_cast<std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>>(value);
  }

  /// Minus zero, denormals, an infinity, NaNs with payloads, or anything.
  uint64_t odd_value() {
    const size_t bits = 8 * value_bytes(dtype_);
    const uint64_t sign = uint64_t{1} << (bits - 1);
    const uint64_t infinity = bits == 64 ? uint64_t{0x7ff} << 52 : 0x7f80'0000;
    return pick<uint64_t>(random_, {sign, 1, sign + 5, infinity, infinity + 1, sign - 3, ~uint64_t{0}, random_()});
  }

  void fill() {
    const size_t size = value_bytes(dtype_);
    const size_t count = value_count(part);
    const size_t run_from = pick(random_, {count, count, random_() % count});
    const uint64_t odd_one_in = pick<uint64_t>(random_, {30, 500, ~uint64_t{0}, ~uint64_t{0}});
    const unsigned bits = pick<unsigned>(random_, {1, 3, 7, std::min(8U * plan.map.lane_bytes, 23U)});
    const bool walks = random_() % 2 == 0;
    misalignment_ = random_() % 8;
    storage_.resize(misalignment_);
    int64_t level = 0;
    for (size_t i = 0; i < count; ++i) {
      if (i < run_from) level = ((walks ? level : 0) + filter_samples::skewed(random_, walks ? 2 : bits)) % (1 << bits);
      const int64_t whole = plan.map.base + level;
      auto value = static_cast<uint64_t>(whole);
      if (plan.map.is_scaled()) value = size == 4 ? scaled<float>(whole) : scaled<double>(whole);
      if (random_() % odd_one_in == 0) value = odd_value();
      std::memcpy(storage_.extend(size), &value, size);
    }
  }

  /// From most of the part, so that the rest may need patches.
  void learn_table() {
    const size_t axis = plan.map.channel_axis;
    Table table(value_bytes(dtype_), std::min<size_t>(extent_of(part, axis), Table::channels_max));
    Part most = part;
    most.size_bytes -= part.size_bytes / 8 / item_bytes(dtype_) * item_bytes(dtype_);
    TableIndex(table).learn(table, most, axis, data());
    table.sort(dtype_);
    plan.map.table = std::make_shared<SharedTable>(std::move(table));
  }

  void choose_coding() {
    if (plan.map.kind != MapKind::identity && random_() % 10 == 0) {
      plan.lane_codec = pick(random_, {Codec::snappy, Codec::zstd});
      return;
    }
    plan.prediction = {random_() % 2 == 0, {}, static_cast<Fold>(random_() % 3)};
    plan.prediction.deltas.resize(random_() % 4);
    for (uint8_t& axes : plan.prediction.deltas) axes = static_cast<uint8_t>(random_() % 4);
    while (plan.chains.size() < plan.map.lane_bytes) plan.chains.push_back(random_chain(random_, false));
  }

  Random random_;
  DType dtype_;
  Shape shape_;
  Buffer storage_;
  size_t misalignment_ = 0;
};

std::vector<uint8_t> copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

std::vector<uint8_t> serialized(const Plan& plan) {
  Buffer out;
  serialize_plan(plan, out);
  return copy_of(out.bytes());
}

/// Decodes between guard bytes, from an input with no more slack than is promised.
std::vector<uint8_t> undone(const Plan& plan, const Part& part, Bytes stored, Stores stores = Stores::cached) {
  constexpr ptrdiff_t guard = 67;
  std::vector<uint8_t> input(stored.size() + slack_bytes, 0xee);
  std::ranges::copy(stored, input.begin());
  std::vector<uint8_t> output(part.size_bytes + 2 * guard, 0xa5);
  ByteReader in({input.data(), stored.size()});
  undo_plan(plan, part, in, output.data() + guard, stores);
  in.expect_end("a part");
  EXPECT_EQ(std::count(output.begin(), output.begin() + guard, 0xa5), guard);
  EXPECT_EQ(std::count(output.end() - guard, output.end(), 0xa5), guard);
  return {output.begin() + guard, output.end() - guard};
}

/// Whether `body` threw DataLoss. Any other error fails the test.
template <typename Body>
bool loses_data(Body body) {
  try {
    body();
    return false;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::data_loss) << error.what();
    return true;
  }
}

/// As torch.set_flush_denormal does.
void flush_denormals() {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
}

class FilterPlans : public testing::Test {
 protected:
  void TearDown() override {
    hwy::SetSupportedTargetsForTest(0);
    std::fesetenv(FE_DFL_ENV);
  }

  /// One Highway target for each set of kernels that this machine can run.
  static std::vector<int64_t> targets() {
    std::vector<int64_t> found;
    std::set<const Kernels*> seen;
    for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
      hwy::SetSupportedTargetsForTest(left);
      if (seen.insert(&kernels()).second) found.push_back(left);
    }
    hwy::SetSupportedTargetsForTest(0);
    return found;
  }

  const std::vector<int64_t> targets_ = targets();
};

TEST_F(FilterPlans, EveryTargetWritesTheSameBytesAndReadsThemBack) {
  std::array<int, 6> taken{};
  int of_many_tiles = 0;
  for (uint64_t seed = 0; seed < 4000; ++seed) {
    SCOPED_TRACE(seed);
    const Case sample(seed);
    const auto parsed = parse_plan(serialized(sample.plan));
    ASSERT_EQ(serialized(*parsed), serialized(sample.plan));
    std::set<std::vector<uint8_t>> forms;
    for (const int64_t target : targets_) {
      hwy::SetSupportedTargetsForTest(target);
      Buffer out(bytes_of("kept"));
      const bool applied = apply_plan(target == targets_[0] ? sample.plan : *parsed, sample.part, sample.data(), out);
      ASSERT_EQ(text_of(out.bytes().first(4)), "kept");
      const Bytes stored = out.bytes().subspan(4);
      forms.insert(copy_of(stored));
      ASSERT_EQ(stored.empty(), !applied);
      if (!applied) continue;
      ASSERT_LT(stored.size(), sample.part.size_bytes);
      for (const Stores stores : {Stores::cached, Stores::streamed}) {
        ASSERT_TRUE(undone(*parsed, sample.part, stored, stores) == copy_of({sample.data(), sample.part.size_bytes}))
            << target;
      }
    }
    ASSERT_EQ(forms.size(), 1);
    if (!forms.begin()->empty()) ++taken.at(static_cast<size_t>(sample.plan.map.kind));
    if (!forms.begin()->empty() && value_count(sample.part) > counted_stream_bytes_min) ++of_many_tiles;
  }
  EXPECT_GT(of_many_tiles, 200);
  for (const int count : taken) EXPECT_GT(count, 100);
}

TEST_F(FilterPlans, RoundingAndFlushingModesChangeNothing) {
  int taken = 0;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    const Case sample(seed);
    Buffer usual;
    if (!sample.plan.map.is_scaled() || !apply_plan(sample.plan, sample.part, sample.data(), usual)) continue;
    ++taken;
    for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
      std::fesetround(mode);
      if (mode != FE_UPWARD) flush_denormals();
      Buffer out;
      apply_plan(sample.plan, sample.part, sample.data(), out);
      const auto back = undone(sample.plan, sample.part, usual.bytes());
      ASSERT_EQ(std::fegetround(), mode);
      std::fesetenv(FE_DFL_ENV);
      ASSERT_TRUE(copy_of(out.bytes()) == copy_of(usual.bytes())) << seed;
      ASSERT_TRUE(back == copy_of({sample.data(), sample.part.size_bytes})) << seed;
    }
  }
  EXPECT_GT(taken, 30);
}

TEST_F(FilterPlans, DamageStaysWithinBounds) {
  int refused = 0;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    hwy::SetSupportedTargetsForTest(targets_[seed % targets_.size()]);
    const Case sample(seed);
    Buffer out;
    if (!apply_plan(sample.plan, sample.part, sample.data(), out)) continue;
    Random random(seed);
    const auto damaged = [&](std::vector<uint8_t> bytes) {
      bytes[random() % std::min<size_t>(bytes.size(), pick<size_t>(random, {8, 40, 9999}))] ^= 1 << (random() % 8);
      return bytes;
    };
    const auto plan = serialized(sample.plan);
    EXPECT_TRUE(loses_data([&] { parse_plan(Bytes(plan).first(random() % plan.size())); }));
    EXPECT_TRUE(loses_data([&] { undone(sample.plan, sample.part, out.bytes().first(random() % out.size())); }));
    for (int round = 0; round < 4; ++round) {
      const Shape shape = {random() % 5, random(), pick<uint64_t>(random, {0, 3, ~uint64_t{0}})};
      const Part other{sample.part.dtype, shape, random(), sample.part.size_bytes};
      const Stores stores = round % 2 == 0 ? Stores::cached : Stores::streamed;
      const auto attempt = [&](Bytes plan_bytes, const Part& part, Bytes stored) {
        refused += static_cast<int>(loses_data([&] { undone(*parse_plan(plan_bytes), part, stored, stores); }));
      };
      attempt(plan, other, out.bytes());
      attempt(plan, sample.part, damaged(copy_of(out.bytes())));
      attempt(damaged(plan), sample.part, out.bytes());
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST_F(FilterPlans, TheLongestChainsWorkOnTheLargestPart) {
  // Every value escapes every tier, so no stream gets shorter.
  Chain side(steps_max - 1, Step{Step::Kind::tier, 1});
  side.push_back({Step::Kind::bits});
  Chain chain(steps_max - 1, Step{Step::Kind::tier, 1, {}, {}, side});
  chain.push_back({Step::Kind::raw});
  const Plan plan{.map = {MapKind::narrow, 8, 1}, .chains = {chain}};
  const Array array =
      filter_samples::filled(DType::uint64, {limits::chunk_bytes / 8}, [](size_t) { return uint64_t{15}; });
  Buffer out;
  ASSERT_TRUE(apply_plan(plan, array.part(), array.data.data(), out));
  EXPECT_TRUE(undone(plan, array.part(), out.bytes()) == copy_of(array.data.bytes()));
}

TEST_F(FilterPlans, LongStreamsDeclareWhatTheyHandOnAndAreHeldToIt) {
  for (const Step::Kind kind : {Step::Kind::tier, Step::Kind::bucket}) {
    const Plan plan{.chains = {{Step{kind, 1}, Step{Step::Kind::raw}}}};
    for (const size_t count : {8191, 8192}) {
      const Array array =
          filter_samples::filled(DType::uint8, {count}, [](size_t i) { return uint8_t(i % 1000 == 0 ? 7 : 0); });
      Buffer out;
      ASSERT_TRUE(apply_plan(plan, array.part(), array.data.data(), out));
      constexpr size_t bits_bytes = 1024;
      constexpr size_t large_values = 9;
      const size_t lows_bytes = kind == Step::Kind::bucket ? bytes_for(count - large_values) : 0;
      ASSERT_EQ(out.size(), bits_bytes + (count == 8192 ? 1 : 0) + lows_bytes + large_values);
      if (count < 8192) continue;
      ASSERT_EQ(out.data()[bits_bytes], large_values);
      for (const uint8_t declared : {0, 8, 10}) {
        std::vector<uint8_t> stored = copy_of(out.bytes());
        stored[bits_bytes] = declared;
        stored.resize(stored.size() + 16);
        EXPECT_THAT([&] { undone(plan, array.part(), stored); },
                    testing::ThrowsMessage<Error>(testing::HasSubstr("than it declares")));
      }
    }
  }
}

TEST_F(FilterPlans, APlanForOtherValuesIsRefused) {
  const Plan plan{.map = {MapKind::narrow, 4, 1}, .chains = {{Step{Step::Kind::raw}}}};
  const Array array = filter_samples::filled(DType::int64, {9}, [](size_t i) { return uint64_t{i}; });
  Buffer out;
  EXPECT_FALSE(apply_plan(plan, array.part(), array.data.data(), out));
  EXPECT_TRUE(loses_data([&] { undone(plan, array.part(), std::vector<uint8_t>(18)); }));
  EXPECT_TRUE(loses_data([&] { undone(plan, {DType::text, {}, 0, 4}, std::vector<uint8_t>(1)); }));
}

TEST_F(FilterPlans, TheDocumentedExampleHolds) {
  const auto plan = parse_plan(std::vector<uint8_t>{1, 8, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2, 2, 6});
  EXPECT_EQ(describe_plan(*plan), "narrow+delta+bitpack");
  const Array array = filter_samples::filled(DType::int64, {5}, [](size_t i) {
    return std::array<int64_t, 5>{0, 2, 3, 12, 13}[i];
  });
  Buffer out;
  ASSERT_TRUE(apply_plan(*plan, array.part(), array.data.data(), out));
  EXPECT_EQ(copy_of(out.bytes()), (std::vector<uint8_t>{0x5c, 0x01, 0x06}));
}

TEST(PerfectHashes, FindEveryKey) {
  Random random(1);
  for (size_t trial = 0; trial < 1000; ++trial) {
    const size_t key_bytes = trial % 2 == 0 ? 2 : 4;
    const size_t count = trial % 3 == 0 ? random() % 256 : 256;
    // Evenly spaced, as scaled values are, or else anywhere.
    const uint64_t step = trial % 5 < 2 ? uint64_t{1} << random() % (8 * key_bytes - 7) : 0;
    std::set<uint32_t> distinct;
    while (distinct.size() < count) {
      distinct.insert((step > 0 ? step * distinct.size() : random()) % (uint64_t{1} << 8 * key_bytes));
    }
    const std::vector<uint32_t> keys(distinct.begin(), distinct.end());
    const std::optional<PerfectHash> hash = PerfectHash::of(keys, key_bytes);
    if (!hash) FAIL() << trial;
    for (size_t i = 0; i < count; ++i) {
      const uint32_t top = keys[i] * hash->multiplier >> (8 * key_bytes - 16);
      ASSERT_EQ(hash->positions[(top + hash->shifts[top / 256 % 256]) % 256], i) << trial;
    }
  }
}

/// Plain code would give the same indices, so only this notices a kernel that always gives up.
TEST(PerfectHashes, TheKernelGoesOnUntilALaneIsMissing) {
  for (const size_t lane_bytes : {2, 4}) {
    const auto find = kernels().lanes(lane_bytes).find;
    if (find == nullptr) GTEST_SKIP() << "this processor has no such kernel";
    Table table(lane_bytes, 1);
    std::vector<uint32_t> keys;
    while (keys.size() < Table::capacity) table.add(0, keys.emplace_back(keys.size() * 251 + 1));
    Buffer lanes;
    std::vector<uint8_t> expected;
    for (size_t i = 0; i < 1024; ++i) {
      lanes.put({table.values(0) + expected.emplace_back(i * 7) * lane_bytes, lane_bytes});
    }
    lanes.data()[700 * lane_bytes] ^= 1;
    std::vector<uint8_t> indices(expected.size());
    const std::optional<PerfectHash> hash = PerfectHash::of(keys, lane_bytes);
    if (!hash) FAIL();
    const size_t done = find(*hash, table.values(0), lanes.data(), indices.size(), indices.data());
    EXPECT_EQ(done, 640);
    EXPECT_TRUE(std::equal(indices.data(), indices.data() + done, expected.data()));
  }
}

}  // namespace
}  // namespace tensorstash::filters
