#include "client/order.h"

#include <algorithm>
#include <numeric>

#include "tests/expect_error.h"

namespace tensorstash {
namespace {

std::vector<uint64_t> order_of(uint64_t length, uint64_t seed, uint64_t epoch) {
  const Permutation permutation(length, seed, epoch);
  std::vector<uint64_t> order(length);
  for (uint64_t i = 0; i < length; ++i) order[i] = permutation[i];
  return order;
}

TEST(Permutation, GivesEachIndexOnce) {
  for (const uint64_t length : {0, 1, 2, 3, 63, 64, 65, 1000, 70'001}) {
    std::vector<uint64_t> order = order_of(length, 5, 1);
    std::sort(order.begin(), order.end());
    std::vector<uint64_t> all(length);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(order, all);
  }
}

TEST(Permutation, DependsOnSeedAndEpochSeparately) {
  EXPECT_NE(order_of(100, 0, 0), order_of(100, 0, 1));
  EXPECT_NE(order_of(100, 0, 1), order_of(100, 1, 0));
}

TEST(Permutation, PutsEveryPairEverywhereAlike) {
  constexpr int length = 5;
  constexpr int epochs = 20'000;
  std::array<int, size_t{length} * length> counts{};
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const Permutation permutation(length, 0, epoch);
    ++counts[permutation[0] * length + permutation[1]];
  }
  for (int first = 0; first < length; ++first) {
    for (int second = 0; second < length; ++second) {
      EXPECT_NEAR(counts[first * length + second], first == second ? 0 : 1000, 130);
    }
  }
}

void check_schedule(uint64_t length, uint64_t batch_size, uint64_t world_size, Last last) {
  SCOPED_TRACE(testing::Message() << length << " elements, batch " << batch_size << ", world " << world_size);
  const Schedule whole(0, length, batch_size, 0, world_size, last);
  const bool can_fill_all = length >= whole.steps() * world_size;
  uint64_t next = 0;
  for (uint64_t step = 0; step < whole.steps(); ++step) {
    const uint64_t start = next;
    ASSERT_EQ(whole.position_after(step), start);
    for (uint64_t rank = 0; rank < world_size; ++rank) {
      const auto [first, end] = Schedule(0, length, batch_size, rank, world_size, last).share(step);
      ASSERT_EQ(first, next);
      ASSERT_LE(end - first, batch_size);
      ASSERT_GE(end - first, last == Last::drop ? batch_size : can_fill_all ? 1 : 0);
      const Schedule resumed(start, length, batch_size, rank, world_size, last);
      ASSERT_EQ(resumed.steps(), whole.steps() - step);
      ASSERT_EQ(resumed.share(0), std::pair(first, end));
      next = end;
    }
  }
  ASSERT_EQ(next, last == Last::drop ? length - length % (batch_size * world_size) : length);
}

TEST(Schedule, CoversEachPositionOnceAndResumesFromAnyStep) {
  for (uint64_t length = 0; length <= 50; ++length) {
    for (const uint64_t batch_size : {1, 2, 3, 8}) {
      for (const uint64_t world_size : {1, 2, 3, 8}) {
        check_schedule(length, batch_size, world_size, Last::short_batch);
        check_schedule(length, batch_size, world_size, Last::drop);
      }
    }
  }
}

TEST(Schedule, RefusesNonsense) {
  EXPECT_ERROR(Schedule(0, 9, 0, 0, 1, Last::drop), Code::invalid_argument, "batch size");
  EXPECT_ERROR(Schedule(0, 9, 1, 2, 2, Last::drop), Code::invalid_argument, "rank 2");
  EXPECT_ERROR(Schedule(0, 9, uint64_t{1} << 40, 0, uint64_t{1} << 40, Last::drop), Code::out_of_range, "overflows");
}

}  // namespace
}  // namespace tensorstash
