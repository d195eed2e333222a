#include "client/block_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "codec/checksum.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

using Positions = std::vector<uint64_t>;
constexpr uint64_t MiB = uint64_t{1} << 20;

/// An epoch that all ranks read, phase after phase.
struct Reading {
  uint64_t length;
  BlockSizes sizes;
  uint64_t seed = 0;
  uint64_t epoch = 0;
  std::vector<Phase> phases;

  /// Starts a phase, and gives its schedule.
  Schedule begin(uint64_t world_size, uint64_t batch_size, Last last = Last::short_batch) {
    const uint64_t start = phases.empty() ? 0 : phases.back().end;
    phases.push_back({world_size, batch_size, last, start});
    return {start, length, batch_size, 0, world_size, last};
  }

  Lane lane(uint64_t rank) const { return {length, sizes, seed, epoch, phases, rank}; }

  /// Each window of a lane, in the order in which it is given.
  std::vector<Positions> windows(uint64_t rank) const {
    const Lane own = lane(rank);
    std::vector<Positions> all;
    for (uint64_t place = 0; place < own.size();) {
      const Lane::Window window = own.window_at(place);
      EXPECT_EQ(window.first, place);
      const Positions positions = own.positions_in(window);
      EXPECT_EQ(positions.size(), window.end - window.first);
      Positions& given = all.emplace_back();
      for (; place < window.end; ++place) given.push_back(positions.at(window.order[place - window.first]));
    }
    return all;
  }

  Positions order(uint64_t rank) const {
    Positions all;
    for (const Positions& window : windows(rank)) all.insert(all.end(), window.begin(), window.end());
    return all;
  }
};

/// How many elements lie in the aligned units that hold these.
uint64_t download_of(const Positions& positions, uint64_t unit) {
  std::set<uint64_t> units;
  for (const uint64_t position : positions) units.insert(position / unit);
  return units.size() * unit;
}

TEST(BlockOrder, GivesEachElementOnceThroughAnyChanges) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 1500; ++trial) {
    SCOPED_TRACE(trial);
    const uint64_t window = 1 + random() % 60;
    Reading reading{random() % 400, {1 + random() % 20, window, window + random() % 20}, random(), random() % 3};
    Positions seen;
    for (uint64_t changes = random() % 7 + 1; changes-- > 0;) {
      const uint64_t world_size = 1 + random() % 6;
      const Last last = changes > 0 && random() % 2 == 0 ? Last::drop : Last::short_batch;
      const Schedule schedule = reading.begin(world_size, 1 + random() % 5, last);
      const uint64_t steps = changes == 0 ? schedule.steps() : random() % (schedule.steps() / (1 + trial % 5) + 1);
      for (uint64_t rank = 0; rank < world_size; ++rank) {
        const Positions order = reading.order(rank);
        ASSERT_EQ(order.size(), schedule.taken(rank, schedule.steps()));
        Reading resumed = reading;
        resumed.phases.back().end = schedule.position_after(steps);
        ASSERT_EQ(resumed.order(rank), order);
        seen.insert(seen.end(), order.begin(), order.begin() + static_cast<ptrdiff_t>(resumed.lane(rank).given()));
      }
      reading.phases.back().end = schedule.position_after(steps);
      ASSERT_EQ(seen.size(), reading.phases.back().end);
    }
    std::sort(seen.begin(), seen.end());
    Positions all(reading.length);
    std::iota(all.begin(), all.end(), 0);
    ASSERT_EQ(seen, all);
  }
}

TEST(BlockOrder, BoundsWindowsAndDownloadsThroughAnyChanges) {
  // As 1 MiB blocks of 8 KiB elements, which are fetched in units of 64 KiB.
  constexpr uint64_t unit = 8;
  constexpr uint64_t window = 2048;
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    Reading reading{100'003, {128, window, window}, random()};
    uint64_t broken_windows = 0;
    for (int phase = 0; phase < 4; ++phase) {
      const uint64_t world_size = 1 + random() % 8;
      const Schedule schedule = reading.begin(world_size, 16);
      for (uint64_t rank = 0; rank < world_size; ++rank) {
        uint64_t downloaded = 0;
        for (const Positions& positions : reading.windows(rank)) {
          EXPECT_LE(download_of(positions, unit), window * 5 / 4);
          downloaded += download_of(positions, unit);
        }
        const uint64_t share = schedule.taken(rank, schedule.steps());
        EXPECT_LE(downloaded, (share + broken_windows * window / world_size) * 11 / 10);
      }
      reading.phases.back().end = schedule.position_after(random() % (schedule.steps() / 2));
      broken_windows += world_size;
    }
  }
}

TEST(BlockOrder, EachWindowHasEveryPartOfTheDataInProportion) {
  Reading reading{200'000, {100, 20'000, 20'000}};
  reading.begin(2, 10);
  double squares = 0;
  int counts = 0;
  for (; reading.epoch < 6; ++reading.epoch) {
    for (const Positions& window : reading.windows(reading.epoch % 2)) {
      std::array<int, 10> classes{};
      for (const uint64_t position : window) ++classes.at(position / 20'000);
      for (const int count : classes) squares += (count - 2000) * (count - 2000);
      counts += 10;
    }
  }
  // Blocks that were drawn independently would give 400.
  EXPECT_LT(std::sqrt(squares / counts), 150);
}

TEST(BlockOrder, SeedAndEpochEachChangeWhatARankGets) {
  std::set<Positions> shares;
  for (const uint64_t seed : {0, 1}) {
    for (const uint64_t epoch : {0, 1}) {
      Reading reading{1000, {10, 100, 100}, seed, epoch};
      reading.begin(2, 1);
      Positions share = reading.order(0);
      std::sort(share.begin(), share.end());
      shares.insert(share);
    }
  }
  EXPECT_EQ(shares.size(), 4);
}

/// Saved states depend on these numbers. Never change them.
TEST(BlockOrder, IsTheSameInEveryRelease) {
  Reading reading{100'000'000'000, BlockSizes::choose(100'000'000'000, 10'000, std::nullopt), 7, 3};
  Positions digests;
  for (const uint64_t world_size : {8000, 7992, 8, 8000}) {
    const Schedule schedule = reading.begin(world_size, 32);
    const Lane lane = reading.lane(5);
    uint64_t digest = 0;
    for (const uint64_t place : {uint64_t{0}, lane.size() - 1}) {
      const Lane::Window window = lane.window_at(place);
      const Positions positions = lane.positions_in(window);
      for (uint64_t i = 0; i < positions.size(); ++i) digest = scramble(digest + positions[window.order[i]]);
    }
    digests.push_back(digest);
    reading.phases.back().end = schedule.position_after(10'001);
  }
  EXPECT_EQ(digests,
            (Positions{18182540938936196558U, 15366170387916846324U, 12949429306456545390U, 11734969183595930399U}));

  const auto sizes = [](uint64_t length, uint64_t stored_bytes, std::optional<uint64_t> window) {
    const BlockSizes chosen = BlockSizes::choose(length, stored_bytes, window);
    return Positions{chosen.block, chosen.window_min, chosen.window_max};
  };
  EXPECT_EQ(sizes(1'000'000'000, 1024, std::nullopt), (Positions{7629, 16'384, 524'288}));
  EXPECT_EQ(sizes(1'000'000'000, 8192, 4096 * MiB), (Positions{2048, 524'288, 524'288}));
  EXPECT_EQ(sizes(1'000'000'000, 16, std::nullopt), (Positions{65'536, MiB, 2 * MiB}));
  EXPECT_EQ(sizes(100'000, 1024, std::nullopt), (Positions{512, 16'384, 524'288}));
  EXPECT_EQ(sizes(1'000'000, 1024, std::nullopt), (Positions{1024, 16'384, 524'288}));
  EXPECT_EQ(sizes(100'000, 1024, 8 * MiB), (Positions{512, 8192, 8192}));
  EXPECT_EQ(sizes(100, 1024 * MiB, std::nullopt), (Positions{1, 1, 1}));
}

TEST(BlockOrder, TerabytesGetLargerBlocks) {
  EXPECT_EQ(BlockSizes::choose(1'281'167, 110'000, {}).block, 19);
  EXPECT_EQ(BlockSizes::choose(1'000'000'000, 100'000, {}).block, 167);
}

TEST(BlockOrder, RefusesNonsense) {
  const auto lane_after = [](const std::vector<Phase>& phases) { const Lane lane(100, {}, 0, 0, phases, 0); };
  constexpr Last last = Last::short_batch;
  EXPECT_ERROR(lane_after({{2, 4, last, 9}}), Code::invalid_argument, "ends at 9");
  EXPECT_ERROR(lane_after({{2, 4, last, 104}}), Code::invalid_argument, "ends at 104");
  EXPECT_ERROR(lane_after({{2, 4, last, 16}, {1, 4, last, 8}}), Code::invalid_argument, "ends at 8");
  EXPECT_ERROR(lane_after({{0, 4, last, 0}}), Code::invalid_argument, "size 0");
  EXPECT_ERROR(lane_after({{uint64_t{1} << 40, 1, last, 100}, {}}), Code::invalid_argument, "at most");
  EXPECT_ERROR(BlockSizes::choose(100, 100, 10'000), Code::invalid_argument, "in bytes");
}

}  // namespace
}  // namespace tensorstash
