// Memory follows what a job needs, whatever the input.
#include <malloc.h>
#include <sys/resource.h>

#include "client/formats/safetensors_header.h"
#include "client/formats/transfer.h"
#include "codec/limits.h"
#include "tests/client/running_daemon.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

using limits::MiB;

size_t peak_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss) * limits::KiB;
}

size_t allocated_bytes() { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; }

TEST(SafetensorsHeader, KeepsNothingButItsTensors) {
  std::string json = R"({"a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2], "more": [)";
  while (json.size() < 16 * MiB - 100) json += "{},";
  json += "0]}}";
  const size_t before = peak_bytes();
  EXPECT_THAT(formats::parse_safetensors_header(json).at(0).array.shape, testing::ElementsAre(2));
  EXPECT_LT(peak_bytes() - before, 200 * MiB);
}

TEST(SafetensorsHeader, RefusesWhatWouldCostFarMoreThanItsSize) {
  using formats::parse_safetensors_header;
  const std::string start = R"({"__metadata__": )";
  EXPECT_NO_THROW(parse_safetensors_header(start + std::string(60, '[') + std::string(60, ']') + "}"));
  EXPECT_ERROR(parse_safetensors_header(start + std::string(70, '[') + std::string(70, ']') + "}"), Code::data_loss,
               "nests");
  EXPECT_ERROR(parse_safetensors_header(start + std::string(2 * MiB, '\n') + "x"), Code::out_of_range, "line ends");
}

using Memory = RunningDaemon;

TEST_F(Memory, AWriterDoesNotKeepEveryLargeStructure) {
  Writer writer = connect().writer("a");
  const size_t before = allocated_bytes();
  for (size_t count = 30'000; count < 30'020; ++count) {
    SchemaBuilder schema;
    schema.open(NodeKind::list, count);
    for (size_t i = 0; i < count; ++i) schema.leaf(Form::builtin, DType::none, 0);
    writer.check(0, schema.serialized(), std::vector<Tensor>(count));
  }
  EXPECT_LT(allocated_bytes(), before + 32 * MiB);
}

TEST_F(Memory, LargeElementsAmongSmallOnesAreReadAFewAtATime) {
  constexpr uint64_t large = 12;
  constexpr uint64_t length = 4000;
  const std::vector<uint8_t> zeros(6 * MiB);
  Writer writer = connect().writer("a");
  for (uint64_t i = 0; i < length; ++i) {
    writer.append({{"x", DType::bytes, {}, Bytes(zeros).first(i < large ? zeros.size() : 1)}});
  }
  writer.close();
  const Dataset dataset = connect(ReadPath::client).dataset("a");

  std::vector<uint64_t> reached;
  EXPECT_TRUE(dataset.verify([&](uint64_t done) { reached.push_back(done); }).ok());
  EXPECT_LT(reached.at(0), large);
  EXPECT_EQ(reached.back(), length);

  reached.clear();
  const std::string path = testing::TempDir() + std::to_string(::getpid()) + ".tfrecord.snappy";
  export_files(dataset, path, {.progress = [&](uint64_t done, uint64_t /*total*/) { reached.push_back(done); }});
  std::filesystem::remove(path);
  EXPECT_EQ(reached.at(0), 2);
  EXPECT_EQ(reached.back(), length);
  EXPECT_LT(reached.size(), 30);
}

}  // namespace
}  // namespace tensorstash
