#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "codec/filters/stages.h"
#include "codec/limits.h"
#include "tests/codec/filter_samples.h"

namespace tensorstash::filter_samples {
namespace {

using limits::KiB;
using limits::MiB;
using testing::StartsWith;

/// Encodes frames as the daemon does, and checks that each filtered part comes back under its stored plan.
class Writer {
 public:
  Writer(Planner& planner, Codec codec, uint64_t seed = 1) : planner_(planner), codec_(codec), random_(seed) {}

  /// Returns the ratio.
  double write(Array (*make)(Random&), size_t frames, size_t frame_bytes = 256 * KiB) {
    Outcome total;
    for (; frames > 0; --frames) {
      std::vector<Array> arrays;
      for (size_t size = 0; size < frame_bytes && arrays.size() < 1000; size += arrays.back().data.size()) {
        arrays.push_back(make(random_));
      }
      std::vector<Sample> samples(arrays.size());
      std::ranges::transform(arrays, samples.begin(), &Array::sample);
      const Outcome outcome = write(samples);
      total.raw_bytes += outcome.raw_bytes;
      total.stored_bytes += outcome.stored_bytes;
    }
    return static_cast<double>(total.raw_bytes) / static_cast<double>(total.stored_bytes);
  }

  Outcome write(std::span<const Sample> samples) {
    plans = planner_.plans_for(samples);
    std::vector<std::shared_ptr<const Plan>> parsed;
    for (const auto& plan : plans) {
      Buffer bytes;
      serialize_plan(*plan, bytes);
      parsed.push_back(parse_plan(bytes.bytes()));
      if (parsed.size() == 1) first_plans.emplace(text_of(bytes.bytes()));
    }
    Outcome outcome{samples.size()};
    for (const auto& [part, data] : samples) {
      Buffer out;
      const Bytes raw(data, part.size_bytes);
      size_t used = 0;
      while (used < plans.size() && !apply_plan(*plans[used], part, data, out)) ++used;
      if (used == plans.size()) {
        compress(codec_, {&raw, 1}, out);
      } else {
        std::vector<uint8_t> back(part.size_bytes);
        ByteReader in(out.bytes());
        undo_plan(*parsed[used], part, in, back.data());
        EXPECT_TRUE(in.empty() && std::ranges::equal(back, raw));
      }
      outcome.misses += used > 0 ? 1 : 0;
      outcome.raw_bytes += raw.size();
      outcome.stored_bytes += std::min(out.size(), raw.size());
    }
    planner_.report(outcome);
    return outcome;
  }

  std::string filters() const { return plans.empty() ? "" : describe_plan(*plans[0]); }

  std::vector<std::shared_ptr<const Plan>> plans;
  std::set<std::string> first_plans;

 private:
  Planner& planner_;
  Codec codec_;
  Random random_;
};

struct Field {
  explicit Field(Codec codec = Codec::snappy) : planner(codec), writer(planner, codec) {}
  Planner planner;
  Writer writer;
};

const Kind& kind_named(std::string_view name) { return *std::ranges::find(kinds(), name, &Kind::name); }

TEST(FilterPlanner, FindsTheFiltersForEachKind) {
  std::set<filters::ValueMap::Kind> maps;
  std::set<filters::Step::Kind> steps;
  for (const Kind& kind : kinds()) {
    SCOPED_TRACE(kind.name);
    Field field(kind.codec);
    field.writer.write(kind.make, 4);
    EXPECT_GE(field.writer.write(kind.make, 2), kind.ratio);
    EXPECT_THAT(field.writer.filters(), StartsWith(kind.filters));
    EXPECT_EQ(field.writer.plans.empty(), kind.filters.empty());
    if (field.writer.plans.empty()) continue;
    maps.insert(field.writer.plans[0]->map.kind);
    for (const filters::Chain& chain : field.writer.plans[0]->chains) {
      for (const filters::Step& step : chain) steps.insert(step.kind);
    }
  }
  EXPECT_EQ(maps.size(), 6);
  using enum filters::Step::Kind;
  EXPECT_THAT(steps, testing::IsSupersetOf({rank, delta, tier, bucket, groups, trim, raw, bits}));
}

TEST(FilterPlanner, UsesNoCodecButItsOwn) {
  Field field(Codec::none);
  field.writer.write(phrases, 2);
  EXPECT_THAT(field.writer.filters(), testing::Not(testing::ContainsRegex("snappy|zstd")));
}

TEST(FilterPlanner, LearnsFromOneSmallElementAtATime) {
  Field field;
  const Kind& kind = kind_named("few_floats");
  field.writer.write(kind.make, 300, 1);
  EXPECT_GT(field.writer.write(kind.make, 300, 1), 2.5);
  EXPECT_LT(field.writer.first_plans.size(), 10);
}

TEST(FilterPlanner, KeepsItsPlansWhileTheFieldStaysTheSame) {
  Field field;
  field.writer.write(kind_named("tokens").make, 24, MiB);
  EXPECT_LE(field.writer.first_plans.size(), 2);
}

TEST(FilterPlanner, FollowsAFieldThatChangesAndChangesBack) {
  Field field;
  field.writer.write(picture_f32, 3, MiB);
  field.writer.write(gaussian_f32, 4, MiB);
  EXPECT_THAT(field.writer.filters(), StartsWith("byteplanes"));
  field.writer.write(picture_f32, 6, MiB);
  EXPECT_THAT(field.writer.filters(), StartsWith("table"));
  field.writer.write(own_range_f32, 6, MiB);
  EXPECT_THAT(field.writer.filters(), StartsWith("own-table"));
}

TEST(FilterPlanner, ATableGrowsToTakeNewValues) {
  Field field;
  Random random(1);
  for (const uint64_t levels : {20, 20, 120, 256}) {
    const Array array = filled(DType::float32, {3, side, side}, [&](size_t i) {
      return normalised(static_cast<uint8_t>(random() % levels), i / pixels);
    });
    const Sample sample = array.sample();
    const Outcome outcome = field.writer.write({&sample, 1});
    EXPECT_THAT(field.writer.filters(), StartsWith("table"));
    EXPECT_EQ(outcome.misses, 0);
  }
}

TEST(FilterPlanner, FindsChannelsInAFieldThatIsCutIntoParts) {
  Field field;
  Random random(1);
  constexpr size_t plane = size_t{400} * 400;
  const Array array = filled(DType::float32, {3, 400, 400}, [&](size_t i) {
    return normalised(static_cast<uint8_t>(i / 400 + i % 400 + random() % 4), i / plane);
  });
  Outcome last;
  for (size_t i = 0; i < 18; ++i) {
    const size_t offset = i % 3 * plane * 4;
    const Sample sample{{array.dtype, array.shape, offset, plane * 4}, array.data.data() + offset};
    last = field.writer.write({&sample, 1});
  }
  EXPECT_THAT(field.writer.filters(), StartsWith("table+delta"));
  EXPECT_GT(last.raw_bytes, 8 * last.stored_bytes);
}

TEST(FilterPlanner, IsNotBeatenByTheCodecOnDistantRepeats) {
  Random random(1);
  std::vector<uint8_t> tile(20'000);
  for (uint8_t& value : tile) value = static_cast<uint8_t>(random() % 64);
  const Array array = filled(DType::uint8, {200'000}, [&](size_t i) { return tile[i % tile.size()]; });
  for (const Codec codec : {Codec::snappy, Codec::zstd}) {
    const Bytes raw = array.data.bytes();
    Buffer plain;
    compress(codec, {&raw, 1}, plain);
    const Sample sample = array.sample();
    EXPECT_LE(Field(codec).writer.write({&sample, 1}).stored_bytes, plain.size() + plain.size() / 50);
  }
}

TEST(FilterPlanner, TakesAnyDtypeShapeAndBits) {
  Random random(1);
  for (size_t round = 0; round < 3 * dtype_traits.size(); ++round) {
    const auto dtype = static_cast<DType>(round % dtype_traits.size());
    if (!is_numeric(dtype)) continue;
    Field field(static_cast<Codec>(round / dtype_traits.size()));
    for (int frame = 0; frame < 6; ++frame) {
      Shape shape;
      for (size_t rank = random() % 4; rank > 0; --rank) shape.push_back(1 + static_cast<uint64_t>(skewed(random, 5)));
      Array array = filled(dtype, shape, [](size_t) { return uint8_t{}; });
      array.data.resize(array.data.size() * item_bytes(dtype));
      const uint64_t kept = random() >> (frame % 2 * 58);
      const uint64_t set = frame % 3 == 0 ? ~kept : 0;
      for (size_t i = 0; i < array.data.size(); i += 8) store((random() & kept) | set, array.data.data() + i);
      const Sample sample = array.sample();
      EXPECT_GT(field.writer.write({&sample, 1}).stored_bytes, 0);
    }
  }
}

TEST(FilterPlanner, ServesSeveralThreads) {
  Planner planner(Codec::snappy);
  std::vector<std::jthread> threads;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    threads.emplace_back(
        [&planner, seed] { EXPECT_GT(Writer(planner, Codec::snappy, seed).write(picture_f32, 8), 10); });
  }
}

}  // namespace
}  // namespace tensorstash::filter_samples
