#include <numeric>
#include <set>

#include "client/loader.h"
#include "tests/client/running_daemon.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

/// Small, chunked, and larger than a frame.
std::vector<int32_t> values_of(uint64_t index) {
  std::vector<int32_t> values(index % 50 == 49 ? 700'000 : index % 5 == 4 ? 30'000 : index % 100);
  std::iota(values.begin(), values.end(), static_cast<int32_t>(index));
  return values;
}

void write_element(Writer& writer, uint64_t index, bool put = false) {
  const std::vector<int32_t> values = values_of(index);
  const std::array id = {index};
  const std::initializer_list<NamedTensor> fields = {{"values", DType::int32, {values.size()}, raw_bytes(values)},
                                                     {"id", DType::uint64, {}, raw_bytes(id)}};
  put ? writer.put(index, fields) : writer.append(fields);
}

void write_dataset(const Stash& stash, const std::string& name, uint64_t length, const WriterOptions& options = {}) {
  Writer writer = stash.writer(name, options);
  for (uint64_t index = writer.size(); index < length; ++index) write_element(writer, index);
  writer.close();
}

bool holds_values(const Tensor& tensor, uint64_t index) {
  return text_of(tensor.data) == text_of(raw_bytes(values_of(index)));
}

/// Checks every row of one epoch, and returns the ids in order.
std::vector<uint64_t> read_epoch(Loader& loader) {
  std::vector<uint64_t> ids;
  while (const std::optional<Batch> batch = loader.next()) {
    for (size_t row = 0; row < batch->size(); ++row) {
      ids.push_back((*batch)["id"].values<uint64_t>()[row]);
      EXPECT_TRUE(holds_values(batch->field(row, "values"), ids.back()));
    }
  }
  return ids;
}

void expect_whole(const Dataset& dataset, uint64_t length) {
  Loader loader(dataset, {.batch_size = 16});
  const std::vector<uint64_t> ids = read_epoch(loader);
  EXPECT_EQ(ids.size(), length);
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), length);
}

class EachReadPath : public RunningDaemon, public testing::WithParamInterface<ReadPath> {};
INSTANTIATE_TEST_SUITE_P(Client, EachReadPath, testing::Values(ReadPath::mapped, ReadPath::client, ReadPath::daemon));

TEST_P(EachReadPath, AnOpenDatasetCarriesOnAcrossARestart) {
  write_dataset(connect(), "a", 120);
  const Dataset dataset = connect(GetParam()).dataset("a");
  stop();
  start();
  expect_whole(dataset, 120);
  EXPECT_TRUE(holds_values(dataset[49]["values"], 49));
  EXPECT_THROW(dataset[120], std::out_of_range);
  EXPECT_TRUE(dataset.verify().ok());
}

TEST_P(EachReadPath, SelectsFields) {
  write_dataset(connect(), "a", 60);
  const Dataset dataset = connect(GetParam()).dataset("a");
  const Batch batch = dataset.batch(std::array<uint64_t, 4>{49, 4, 1, 49}, dataset.layout({.fields = {{"id"}}}));
  EXPECT_THAT(batch["id"].values<uint64_t>(), testing::ElementsAre(49, 4, 1, 49));
  EXPECT_ERROR(batch["values"], Code::not_found, "values");
  EXPECT_ERROR(dataset.layout({.fields = {{"idd"}}}), Code::not_found, R"("idd".*"id", "values")");
}

TEST_P(EachReadPath, ThreadsWriteReadReplaceAndDeleteAtOnce) {
  const Stash stash = connect(GetParam());
  write_dataset(stash, "shared", 100);
  const Dataset shared = stash.dataset("shared");
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, name = std::to_string(i)] {
      write_dataset(stash, name, 60);
      const Dataset first = stash.dataset(name);
      write_dataset(stash, name, 70, {.mode = WriteMode::extend, .codec = Codec::zstd});
      expect_whole(stash.dataset(name), 70);
      stash.remove(name);
      expect_whole(first, 60);
      expect_whole(shared, 100);
      Loader(shared, {.batch_size = 30}).next();
    });
  }
}

using Client = RunningDaemon;

TEST_F(Client, WritersWithOneLengthFillOneVersion) {
  const Stash stash = connect();
  std::vector<Writer> writers;
  writers.reserve(3);
  for (int i = 0; i < 3; ++i) writers.push_back(stash.writer("a", {.length = 100}));
  {
    std::vector<std::jthread> threads;
    for (uint64_t i = 0; i < writers.size(); ++i) {
      threads.emplace_back([&writer = writers[i], i] {
        for (uint64_t step = 0; step < 80; ++step) write_element(writer, (30 * i + step) % 100, true);
        writer.close();
      });
    }
  }
  const Dataset dataset = stash.dataset("a");
  expect_whole(dataset, 100);
  EXPECT_EQ(dataset.info().summary.elements, 100);
}

TEST_F(Client, ABadElementIsRefusedAndTheWriterGoesOn) {
  const Stash stash = connect();
  Writer writer = stash.writer("a");
  const std::array<float, 3> three{};
  EXPECT_ERROR(writer.append({{"x", DType::float32, {4}, raw_bytes(three)}}), Code::invalid_argument, "12 bytes.*16");
  EXPECT_ERROR(writer.append({{"x", DType::float32, {1ULL << 31}, {}}}), Code::out_of_range, "8589934592");
  EXPECT_ERROR(writer.append({{"x", DType::uint8, {1ULL << 40, 1ULL << 40}, {}}}), Code::out_of_range, "overflows");
  EXPECT_ERROR(writer.append({{"x"}, {"x"}}), Code::invalid_argument, "twice");
  write_element(writer, 0);
  writer.close();
  expect_whole(stash.dataset("a"), 1);
}

TEST_F(Client, AWriterThatLosesItsDaemonNamesAWayOnThatWorks) {
  Writer plain = connect().writer("a");
  Writer whole = connect().writer("b", {.all_or_nothing = true});
  stop();
  EXPECT_ERROR(plain.flush(), Code::unavailable, "resume");
  EXPECT_ERROR(whole.flush(), Code::unavailable, "; run it again$");
  start();
}

TEST_F(Client, EpochsDifferAndSeekRepeatsThem) {
  write_dataset(connect(), "a", 40);
  Loader loader(connect().dataset("a"), {.batch_size = 7, .seed = 3});
  const std::vector<uint64_t> first = read_epoch(loader);
  EXPECT_NE(read_epoch(loader), first);
  loader.seek(0, 10);
  EXPECT_EQ(read_epoch(loader), std::vector(first.begin() + 10, first.end()));
}

}  // namespace
}  // namespace tensorstash
