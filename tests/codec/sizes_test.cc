#include "codec/limits.h"
#include "codec/schema.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

uint64_t size_of(DType dtype, const std::vector<std::vector<uint64_t>>& fields) {
  SchemaBuilder builder;
  builder.open(NodeKind::tuple, fields.size());
  std::vector<uint64_t> extents;
  for (const std::vector<uint64_t>& field : fields) {
    builder.leaf(Form::array, dtype, field.size() - 1);
    extents.insert(extents.end(), field.begin(), field.end());
  }
  return Schema(builder.serialized()).check_extents(extents.data(), Code::invalid_argument);
}

constexpr uint64_t limit = limits::element_bytes;

TEST(Sizes, TheLimitItselfFits) {
  EXPECT_EQ(size_of(DType::uint8, {{limit, limit}}), 4'294'967'295);
  EXPECT_EQ(size_of(DType::uint8, {{limit - 5, limit - 5}, {5, 5}}), limit);
}

TEST(Sizes, OneByteMoreNamesTheSizeAndTheLimit) {
  EXPECT_ERROR(size_of(DType::uint8, {{limit, limit}, {1, 1}}), Code::out_of_range, "4294967296 bytes.*4294967295");
}

TEST(Sizes, ProductsAndSumsNeverWrap) {
  constexpr uint64_t big = uint64_t{1} << 32;
  constexpr uint64_t half = uint64_t{1} << 62;
  EXPECT_ERROR(size_of(DType::uint8, {{big, big, 0}}), Code::out_of_range, "overflows");
  EXPECT_ERROR(size_of(DType::float32, {{half, 0}}), Code::out_of_range, "overflows");
  EXPECT_ERROR(size_of(DType::uint8, {{0, big, big, 0}}), Code::out_of_range, "overflows");
  EXPECT_ERROR(size_of(DType::uint8, {{half, half}, {half, half}, {half, half}, {half, half}}), Code::out_of_range,
               "overflows");
  EXPECT_EQ(size_of(DType::float32, {{0, big, 0}}), 0);
}

TEST(Sizes, ADeclaredSizeMustBeShapeTimesItemSize) {
  EXPECT_EQ(size_of(DType::complex128, {{2, 3, 96}}), 96);
  EXPECT_ERROR(size_of(DType::float32, {{2, 3, 25}}), Code::invalid_argument, "25 bytes.*takes 24");
  EXPECT_ERROR(size_of(DType::text, {{3, 11}}), Code::invalid_argument, "11 bytes.*at least 12");
  EXPECT_ERROR(size_of(DType::text, {{0, 1}}), Code::invalid_argument, "1 bytes.*takes 0");
}

TEST(Sizes, StringLengthsMustAddUp) {
  Buffer data;
  put_strings(std::array<std::string_view, 3>{"ab", "", "c"}, data);
  const std::array<uint64_t, 1> shape = {3};
  EXPECT_THAT(strings_of({DType::bytes, shape, data.bytes()}), testing::ElementsAre("ab", "", "c"));
  EXPECT_ERROR(strings_of({DType::bytes, shape, data.bytes().first(data.size() - 1)}), Code::data_loss, "needed");
  data.put_fixed('x');
  EXPECT_ERROR(strings_of({DType::bytes, shape, data.bytes()}), Code::data_loss, "left over");
}

TEST(Sizes, NestingStopsAtItsLimit) {
  const auto nested = [](size_t depth) {
    SchemaBuilder builder;
    for (size_t i = 0; i < depth; ++i) builder.open(NodeKind::list, 1);
    builder.leaf(Form::builtin, DType::none, 0);
    return Schema(builder.serialized());
  };
  EXPECT_EQ(nested(limits::nesting).nodes().size(), limits::nesting + 1);
  EXPECT_ERROR(nested(limits::nesting + 1), Code::out_of_range, "nest at most 64");
}

TEST(Quote, LeavesTextAndEscapesTheRest) {
  EXPECT_EQ(quote("données/日本"), "\"données/日本\"");
  EXPECT_EQ(quote("a\x1b[0m\n\"\xff\xc2\x9b"), R"("a\x1b[0m\x0a\"\xff\xc2\x9b")");
  // Overlong, a surrogate, past the last character, and cut short.
  for (const char* text : {"\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe6\x97"}) EXPECT_FALSE(is_utf8(text));
}

}  // namespace
}  // namespace tensorstash
