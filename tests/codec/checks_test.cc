#include <hwy/targets.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "codec/byte_order.h"
#include "codec/checker.h"
#include "codec/frame_runs.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

using Values = std::vector<int64_t>;
using testing::HasSubstr;

constexpr int64_t int32_max = std::numeric_limits<int32_t>::max();
constexpr int64_t int64_max = std::numeric_limits<int64_t>::max();

const SparseCheck lengths_check{.indices = "ids", .bags = "bags", .table_height = 10};
const SparseCheck offsets_check{SparseCheck::Kind::embedding_bag, "ids", "bags", {}, 10};

/// The element {"bags": ..., "ids": ...}, whose index is 7.
struct Sparse {
  Sparse(DType dtype, const Values& ids, const Values& bags) {
    SchemaBuilder builder;
    builder.open(NodeKind::dict, 2);
    for (const auto& [key, values] : {std::pair("bags", &bags), std::pair("ids", &ids)}) {
      builder.key(key);
      builder.leaf(Form::array, dtype, 1);
      extents.insert(extents.end(), {values->size(), values->size() * item_bytes(dtype)});
      for (const int64_t& value : *values) data.put({reinterpret_cast<const uint8_t*>(&value), item_bytes(dtype)});
    }
    schema = std::make_shared<const Schema>(builder.serialized());
  }

  std::string problem_whole(Checker checker) const try {
    const std::vector<Tensor> fields = {{.data = data.bytes().first(extents[1])},
                                        {.data = data.bytes().last(extents[3])}};
    checker.check(schema, 7, extents.data(), fields);
    return {};
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::invalid_argument);
    return error.what();
  }

  /// As the daemon sees it, in frames of so many chunks.
  std::string problem_in_frames(Checker checker, size_t chunks_in_frame, bool big_endian) const try {
    std::vector<ChunkSpan> chunks;
    cut_into_chunks(*schema, extents.data(), data.size(), chunks);
    Buffer payload;
    HeaderWriter().put(schema, 7, extents.data(), payload);
    FrameParser parser;
    ByteReader rest(data.bytes());
    for (size_t i = 1; i <= chunks.size(); ++i) {
      payload.put(rest.take(chunks[i - 1].size_bytes));
      if (i % chunks_in_frame != 0 && i < chunks.size()) continue;
      RawFrame frame;
      parser.parse(payload.bytes(), frame);
      if (big_endian) swap_element(frame, frame.elements.at(0), {payload.data(), payload.size()});
      checker.check(frame, frame.elements.at(0));
      payload.clear();
    }
    return {};
  } catch (const Error& error) {
    return error.what();
  }

  std::shared_ptr<const Schema> schema;
  std::vector<uint64_t> extents;
  Buffer data;
};

/// Empty if the element passes. Every way of checking it must agree.
std::string problem_as(DType dtype, const SparseCheck& check, const Values& ids, const Values& bags) {
  Sparse element(dtype, ids, bags);
  std::string problem = element.problem_whole(Checker({check}));
  for (const size_t chunks : {1, 3}) EXPECT_EQ(element.problem_in_frames(Checker({check}), chunks, false), problem);
  swap_bytes(dtype, {element.data.data(), element.data.size()});
  EXPECT_EQ(element.problem_whole(Checker({check}, 100, true)), problem);
  EXPECT_EQ(element.problem_in_frames(Checker({check}), 2, true), problem);
  return problem;
}

std::string problem(const SparseCheck& check, const Values& ids, const Values& bags) {
  std::string problem = problem_as(DType::int64, check, ids, bags);
  EXPECT_EQ(problem_as(DType::int32, check, ids, bags), problem);
  return problem;
}

TEST(Checks, IndicesLieInTheTable) {
  EXPECT_EQ(problem(lengths_check, {0, 9}, {2}), "");
  EXPECT_EQ(problem(lengths_check, {0, 9, 10}, {3}),
            R"(element 7: field "ids" has 10 at position 2; an index must be in [0, 10))");
  for (int64_t position = 0; position < 40; ++position) {
    for (const int64_t bad : {int64_t{-1}, int64_t{10}, int32_max, -int32_max - 1}) {
      Values ids(40, 9);
      ids[position] = bad;
      EXPECT_THAT(problem(offsets_check, ids, {0, 40}),
                  HasSubstr(std::to_string(bad) + " at position " + std::to_string(position) + ";"));
    }
  }
  EXPECT_THAT(problem_as(DType::int64, lengths_check, {int64_t{1} << 32}, {1}), HasSubstr("4294967296 at position 0"));
}

TEST(Checks, EveryInstructionSetSeesEveryPosition) {
  for (const int64_t disabled : Values{HWY_AVX3_DL | HWY_AVX2, HWY_AVX3_DL, 0}) {
    hwy::DisableTargets(disabled);
    for (int64_t count : {1, 3, 8, 17, 70}) {
      Values offsets(count + 1, count);
      offsets[0] = 0;
      ASSERT_EQ(problem(offsets_check, Values(count, 9), offsets), "");
      for (int64_t position = 0; position < count; ++position) {
        Values ids(count, 9);
        ids[position] = 10;
        ASSERT_THAT(problem(offsets_check, ids, offsets), HasSubstr("position " + std::to_string(position) + ";"));
        Values falling = offsets;
        falling[position + 1] = position == 0 ? -1 : count - 1;
        ASSERT_THAT(problem(offsets_check, {}, falling),
                    HasSubstr(std::to_string(position + 1) + "; offsets must never"));
      }
    }
  }
}

TEST(Checks, TablesMayBeEmptyOrTallerThanTheDtypeReaches) {
  SparseCheck check = lengths_check;
  check.table_height = 0;
  EXPECT_EQ(problem(check, {}, {0}), "");
  EXPECT_THAT(problem(check, {0}, {1}), HasSubstr("[0, 0)"));
  for (const int64_t height : {int32_max + 1, (int64_t{1} << 32) + 5, int64_max}) {
    check.table_height = height;
    EXPECT_EQ(problem(check, {int32_max}, {1}), "");
    EXPECT_THAT(problem(check, {-1}, {1}), HasSubstr("-1 at position 0"));
  }
  EXPECT_THAT(problem_as(DType::int64, check, {int64_max - 1, int64_max}, {2}), HasSubstr("position 1"));
}

TEST(Checks, LengthsAddUpWithoutWrapping) {
  EXPECT_EQ(problem(lengths_check, {1, 2, 3}, {0, 2, 0, 1, 0}), "");
  EXPECT_EQ(problem(lengths_check, {}, {}), "");
  EXPECT_THAT(problem(lengths_check, {1, 2}, {2, -1, 1}), HasSubstr("-1 at position 1; a length cannot be negative"));
  EXPECT_THAT(problem(lengths_check, {1, 2, 3}, {1, 1}), HasSubstr(R"("bags" add up to 2, but the number of indices)"));
  EXPECT_THAT(problem(lengths_check, {1, 2}, {2, 1}), HasSubstr("1 at position 1; the lengths before it add up to 2"));
  EXPECT_THAT(problem(lengths_check, {1}, {}), HasSubstr(R"(field "bags" is empty)"));
  EXPECT_THAT(problem(lengths_check, {1}, {int32_max, int32_max, 3}), HasSubstr("2147483647 at position 0"));
  EXPECT_THAT(problem_as(DType::int64, lengths_check, {1}, {1, int64_max, int64_max, 2}), HasSubstr("position 1"));
}

TEST(Checks, OffsetsRiseFromZeroToTheNumberOfIndices) {
  SparseCheck starts = offsets_check;
  starts.include_last_offset = false;
  for (const SparseCheck& check : {offsets_check, starts}) {
    EXPECT_EQ(problem(check, {1, 2, 3}, {0, 0, 2, 2, 3}), "");
    EXPECT_EQ(problem(check, {1, 2, 3}, {0, 0, 0}), "");
    EXPECT_EQ(problem(check, {}, {}), "");
    EXPECT_THAT(problem(check, {1, 10}, {0, 0}), HasSubstr(R"("ids" has 10)"));
    EXPECT_THAT(problem(check, {1}, {}), HasSubstr(R"(field "bags" is empty)"));
    EXPECT_THAT(problem(check, {1}, {1, 1}), HasSubstr("1 at position 0; offsets must start at 0"));
    EXPECT_THAT(problem(check, {1, 2}, {0, 2, 1, 2}), HasSubstr("1 at position 2; offsets must never fall"));
    EXPECT_THAT(problem(check, {1, 2}, {0, 2, 0}), HasSubstr("0 at position 2; offsets must never fall"));
    EXPECT_THAT(problem(check, {1}, {0, int32_max, -2, 1}), HasSubstr("-2 at position 2"));
    EXPECT_THAT(problem(check, {1, 2}, {0, 3}), HasSubstr("3 at position 1; it is the last offset"));
  }
  EXPECT_THAT(problem(offsets_check, {1, 2, 3}, {0, 2}), HasSubstr("include_last_offset=False"));
  EXPECT_EQ(problem(starts, {1, 2, 3}, {0, 2}), "");
}

TEST(Checks, CarryOnAcrossChunksAndFrames) {
  // Two chunks to a field, which meet in its middle.
  constexpr int64_t count = 262'146;
  const auto check = [](const auto&... arguments) { return problem_as(DType::int32, arguments...); };
  Values ids(count, 3);
  Values offsets(count);
  std::iota(offsets.begin(), offsets.end(), 1);
  offsets[0] = 0;
  Values lengths(count, 1);
  EXPECT_EQ(check(offsets_check, ids, offsets), "");
  EXPECT_EQ(check(lengths_check, ids, lengths), "");
  offsets[count / 2] -= 2;
  EXPECT_THAT(check(offsets_check, ids, offsets), HasSubstr("at position 131073; offsets must never fall"));
  lengths[0] = 2;
  EXPECT_THAT(check(lengths_check, ids, lengths), HasSubstr("at position 262145; the lengths before it"));
  ids.back() = 10;
  EXPECT_THAT(check(offsets_check, ids, Values{0, count}), HasSubstr("10 at position 262145"));
}

TEST(Checks, NeedTheirFields) {
  SparseCheck check = lengths_check;
  check.weights = "bags";
  EXPECT_EQ(problem(check, {1, 2}, {1, 1}), "");
  EXPECT_THAT(problem(check, {1, 2}, {2}), HasSubstr(R"(the number of weights in field "bags" is 1)"));
  check.weights = "scales";
  EXPECT_THAT(problem(check, {}, {}), HasSubstr(R"(element 7: field "scales" is missing)"));
  EXPECT_THAT(problem_as(DType::uint32, lengths_check, {1}, {1}), HasSubstr(R"("ids" has dtype uint32)"));
}

TEST(Checks, SampleExactlyTheirShareOfEachHundred) {
  for (uint32_t percent = 0; percent <= 100; ++percent) {
    EXPECT_EQ(is_sampled(0, percent), percent > 0);
    for (const uint64_t first : {uint64_t{0}, uint64_t{100}, uint64_t{7'300}, uint64_t{1'000'000'000'000}}) {
      uint32_t sampled = 0;
      for (uint64_t index = first; index < first + 100; ++index) sampled += is_sampled(index, percent) ? 1 : 0;
      ASSERT_EQ(sampled, percent);
    }
  }
  int odd = 0;
  for (uint64_t index = 1; index < 10'000; index += 2) odd += is_sampled(index, 50) ? 1 : 0;
  EXPECT_NEAR(odd, 2'500, 500);
}

TEST(Checks, AreStoredWithinLimits) {
  std::vector<SparseCheck> checks = {lengths_check,
                                     {SparseCheck::Kind::embedding_bag, "", "a/b", "", 1ULL << 40, false}};
  const std::string stored = serialize_checks(checks);
  EXPECT_EQ(parse_checks(bytes_of(stored)), checks);
  EXPECT_ERROR(parse_checks(bytes_of(stored).first(stored.size() - 1)), Code::data_loss, "");
  checks[0].table_height = 1ULL << 63;
  EXPECT_ERROR(serialize_checks(checks), Code::out_of_range, "table_height");
  EXPECT_ERROR(serialize_checks(std::vector(1025, lengths_check)), Code::out_of_range, "at most 1024 checks");
}

}  // namespace
}  // namespace tensorstash
