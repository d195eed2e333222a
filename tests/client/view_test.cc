#include <gmock/gmock.h>

#include <numeric>

#include "client/loader.h"
#include "tests/client/running_daemon.h"

namespace tensorstash {
namespace {

using testing::ElementsAre;

template <typename T = int32_t>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

class Views : public RunningDaemon, public testing::WithParamInterface<ReadPath> {
 protected:
  /// The field "x" of element i has `shapes[i]`, and counts up from `first` through all of them.
  Dataset store(const std::string& name, int32_t first, const std::vector<std::vector<uint64_t>>& shapes) const {
    Writer writer = connect().writer(name);
    for (const std::vector<uint64_t>& shape : shapes) {
      std::vector<int32_t> values(checked_size(shape, 1));
      std::iota(values.begin(), values.end(), first);
      first += static_cast<int32_t>(values.size());
      writer.append({{"x", DType::int32, shape, raw_bytes(values)}});
    }
    writer.close();
    return connect(GetParam()).dataset(name);
  }
};
INSTANTIATE_TEST_SUITE_P(Client, Views, testing::Values(ReadPath::mapped, ReadPath::client, ReadPath::daemon));

TEST_P(Views, ALoaderReadsAMixOfPackedSelections) {
  const View documents = store("documents", 1, {{3}, {0}, {6}, {1}});
  const View packed = documents.slice(3, 4, -1).pack({.field = "x", .length = 4, .separator = 0});
  const View other = View(store("other", 100, {{4}, {4}})).select({1});
  EXPECT_THAT(values_of(packed.batch(std::array<uint64_t, 3>{0, 1, 2})["x"]),
              ElementsAre(10, 0, 4, 5, 6, 7, 8, 9, 0, 0, 1, 2));
  EXPECT_THROW(packed[3], std::out_of_range);
  EXPECT_THROW(documents.slice(2, 4, -1), std::out_of_range);
  EXPECT_THROW(packed.pack({.field = "x", .length = 2}), Error);

  Loader loader(View::mix({packed, other}, {.weights = {3, 2}, .length = 5}), {.batch_size = 2});
  std::vector<int32_t> firsts;
  while (const std::optional<Batch> batch = loader.next()) {
    for (size_t row = 0; row < batch->size(); ++row) firsts.push_back(values_of(batch->field(row, "x"))[0]);
  }
  EXPECT_THAT(firsts, testing::UnorderedElementsAre(10, 6, 0, 104, 104));
}

TEST_P(Views, BatchesArePaddedAndFieldsSliced) {
  const Dataset dataset = store("a", 0, {{1, 3}, {2, 1}, {700, 1000}});
  const auto layout = dataset.layout({.pad = {{.path = "x", .value = -1, .lengths = "rows"}}});
  const Batch batch = dataset.batch(std::array<uint64_t, 2>{1, 0}, layout);
  EXPECT_THAT(values_of(batch["x"]), ElementsAre(3, -1, -1, 4, -1, -1, 0, 1, 2, -1, -1, -1));
  EXPECT_THAT(values_of<int64_t>(batch["rows"]), ElementsAre(2, 1));

  const Element part = dataset.slice(2, "x", std::array{Slice{.axis = 0, .step = -400}, Slice{.axis = 1, .start = -2}});
  EXPECT_THAT(values_of(part.field(0)), ElementsAre(700'003, 700'004, 300'003, 300'004));
  const Element padded = pad(dataset[1]["x"], std::array{Padding{0, 1}, Padding{1, 0}}, 9);
  EXPECT_THAT(values_of(padded.field(0)), ElementsAre(9, 3, 9, 4, 9, 9));
}

}  // namespace
}  // namespace tensorstash
