// Runs the fuzz targets with no fuzzer: on their seeds, on seeded changes to those, and on the inputs that are kept
// in findings/TARGET because they once showed a fault.
#include <gtest/gtest.h>

#include "tests/fuzz/targets/targets.h"
#include "tests/store/support/rig.h"

namespace tensorstash::fuzz {
namespace {

class Replay : public testing::TestWithParam<const Target*> {};

TEST_P(Replay, SeedsAreSound) {
  const std::vector<std::string> seeds = GetParam()->seeds();
  ASSERT_FALSE(seeds.empty());
  for (size_t i = 0; i < seeds.size(); ++i) EXPECT_TRUE(GetParam()->run(bytes_of(seeds[i]))) << "seed " << i;
}

TEST_P(Replay, ChangedSeedsDoNoHarm) {
  const std::vector<std::string> seeds = GetParam()->seeds();
  size_t refused = 0;
  for (uint64_t round = 0; round < 400; ++round) {
    std::string input = seeds[round % seeds.size()];
    // Half of the changes fall at the start, where the structure is.
    const size_t reach = round % 2 == 0 ? input.size() : std::min<size_t>(input.size(), 64);
    input[test::noise(round) % reach] = static_cast<char>(test::noise(~round));
    ASSERT_NO_THROW(refused += GetParam()->run(bytes_of(input)) ? 0 : 1) << "round " << round;
  }
  EXPECT_GT(refused, 0);
}

TEST_P(Replay, FindingsStayFixed) {
  const test::Path folder = test::Path(TENSORSTASH_TESTS_FOLDER) / "fuzz/findings" / GetParam()->name;
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "this target has no findings";
  for (const auto& [name, input] : test::files_in(folder)) EXPECT_NO_THROW(GetParam()->run(bytes_of(input))) << name;
}

INSTANTIATE_TEST_SUITE_P(Every, Replay,
                         testing::Values(&frames, &records, &filters, &manifests, &checks, &tensors, &tfrecords,
                                         &arrays, &shards),
                         [](const auto& info) { return std::string(info.param->name); });

}  // namespace
}  // namespace tensorstash::fuzz
