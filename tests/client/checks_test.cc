#include <numeric>

#include "codec/byte_order.h"
#include "tests/client/running_daemon.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

using CheckedWriter = RunningDaemon;

TEST_F(CheckedWriter, TakesBigEndianFields) {
  const Stash stash = connect();
  const std::vector<SparseCheck> checks = {{.indices = "ids", .bags = "length", .table_height = 700'000}};
  Writer writer = stash.writer("ids", {.checks = checks, .big_endian = true});
  const auto ids_below = [](uint64_t end) {
    std::vector<int32_t> ids(end);
    std::iota(ids.begin(), ids.end(), 0);
    return ids;
  };
  const auto append = [&](uint64_t count) {
    Buffer ids(raw_bytes(ids_below(count)));
    swap_bytes(DType::int32, {ids.data(), ids.size()});
    const std::array length = {__builtin_bswap64(count)};
    writer.append({{"name", DType::text, {}, bytes_of("odd")},
                   {"ids", DType::int32, {count}, ids.bytes()},
                   {"length", DType::int64, {}, raw_bytes(length)}});
  };
  append(3);
  EXPECT_ERROR(append(700'001), Code::invalid_argument, "element 1: .* has 700000 at position 700000");
  append(700'000);
  writer.close();

  const Dataset dataset = stash.dataset("ids");
  EXPECT_EQ(dataset.info().checks, checks);
  EXPECT_EQ(text_of(dataset[0]["name"].data), "odd");
  EXPECT_EQ(dataset[0]["length"].values<int64_t>()[0], 3);
  EXPECT_TRUE(text_of(dataset[1]["ids"].data) == text_of(raw_bytes(ids_below(700'000))));
  EXPECT_TRUE(dataset.verify().ok());
}

}  // namespace
}  // namespace tensorstash
