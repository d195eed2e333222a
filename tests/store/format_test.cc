// tests/store/fixture was written by this file, and every later release must read it. Add a new folder for a new
// format, and never write this one afresh; TENSORSTASH_WRITE_FIXTURE=1 does it.
#include <gmock/gmock.h>

#include <set>

#include "codec/checksum.h"
#include "tests/store/support/planned_samples.h"
#include "tests/store/support/rig.h"

namespace tensorstash::test {
namespace {

const Path fixture = Path(TENSORSTASH_TESTS_FOLDER) / "store/fixture";
constexpr std::string_view metadata = R"({"made by": "format_test.cc"})";

/// Runs of eight equal bytes, so that codecs take it.
Leaf patterned(DType dtype, std::vector<uint64_t> shape, Form form = Form::array) {
  Leaf leaf = array_of(DType::uint8, {checked_size(shape, item_bytes(dtype))},
                       [&](uint64_t i) { return static_cast<uint8_t>(noise(i / 8 % 5 + shape.size()) % 2); });
  return {dtype, std::move(shape), std::move(leaf.data), form};
}

Leaf strings(DType dtype, Form form) {
  Buffer data;
  put_strings(std::array<std::string_view, 3>{"one", "", "três"}, data);
  return {dtype, {3}, std::string(text_of(data.bytes())), form};
}

Element every_dtype(uint64_t rows) {
  std::vector<std::pair<std::string, Leaf>> fields;
  for (size_t number = 0; number <= static_cast<size_t>(DType::qint32); ++number) {
    const auto dtype = static_cast<DType>(number);
    Leaf leaf = is_string(dtype) ? strings(dtype, Form::array) : patterned(dtype, {rows, 3});
    fields.emplace_back(name_of(dtype), dtype == DType::none ? Leaf{.form = Form::builtin} : std::move(leaf));
  }
  return dict_of(fields);
}

Element every_form_and_container() {
  SchemaBuilder builder;
  Element element;
  builder.open(NodeKind::tuple, 3);
  builder.open(NodeKind::named_tuple, 2, "Pair");
  builder.key("first");
  element.add(builder, patterned(DType::float32, {}, Form::scalar));
  builder.key("second");
  builder.open(NodeKind::custom, 1, "example.Box");
  element.add(builder, patterned(DType::bfloat16, {2, 0}, Form::torch));
  builder.open(NodeKind::dict, 2);
  builder.key("-7", true);
  element.add(builder, {DType::text, {}, "plain", Form::builtin});
  builder.key("empty");
  builder.open(NodeKind::list, 0);
  builder.open(NodeKind::list, 6);
  element.add(builder, patterned(DType::int64, {4}, Form::list));
  element.add(builder, patterned(DType::int16, {4}, Form::scalar_list));
  element.add(builder, {DType::text, {}, "0x10000000000000000", Form::big_integer});
  element.add(builder, patterned(DType::uint32, {2, 3}, Form::fixed_text));
  element.add(builder, patterned(DType::uint8, {2, 3}, Form::fixed_bytes));
  element.add(builder, strings(DType::text, Form::string_array));
  return element;
}

Elements assorted(Codec codec) {
  Elements elements = {
      {0, every_dtype(2)}, {1, every_dtype(3)}, {2, every_form_and_container()}, {3, large_element(3)}};
  if (codec == Codec::none) return elements;
  elements[4] = every_dtype(90);
  // Pins where fields are cut: by the number of values, by bytes, and within a string.
  if (codec == Codec::zstd) {
    const Leaf text = {DType::bytes, {}, patterned(DType::uint8, {1'100'000}).data, Form::builtin};
    elements[5] = dict_of({{"values", patterned(DType::uint8, {3, 331, 333})},
                           {"bytes", patterned(DType::float64, {140'001})},
                           {"text", text}});
  }
  return elements;
}

/// In records and in chunks of their own, with lengths that end in partial blocks.
std::vector<PlannedSample> filter_samples() {
  std::vector<PlannedSample> samples = planned_samples(9, 11);
  for (PlannedSample& sample : planned_samples(41, 37)) samples.push_back(std::move(sample));
  // Long enough for tiers and buckets to store their counts.
  for (PlannedSample& sample : planned_samples(41, 67)) {
    if (!sample.plan.chains.empty() && sample.plan.chains[0][0].has_width()) samples.push_back(std::move(sample));
  }
  return samples;
}

Elements filtered() {
  Elements elements;
  for (const PlannedSample& sample : filter_samples()) elements[elements.size()] = dict_of({{"x", sample.leaf}});
  return elements;
}

void write_store(const Path& folder) {
  SwitchedDisk disk;
  OpenStore open(disk, folder);
  for (const Codec codec : {Codec::none, Codec::snappy, Codec::zstd}) {
    Request request = request_for(std::string(name_of(codec)), Request::CREATE);
    request.set_codec(static_cast<uint32_t>(codec));
    request.set_metadata(std::string(metadata));
    Writer writer(open.store, request);
    for (const auto& [index, element] : assorted(codec)) writer.put_in_pieces(index, element);
    writer.close();
  }

  Writer filters(open.store, request_for("filters", Request::CREATE));
  uint64_t index = 0;
  for (const PlannedSample& sample : filter_samples()) {
    filters.send(frame_of({{index++, dict_of({{"x", sample.leaf}})}}), &sample.plan);
  }
  filters.close();

  Writer late(open.store, request_for("put", Request::CREATE, 6));
  Writer early(open.store, request_for("put", Request::CREATE, 6));
  late.put(small_elements(4, 6));
  early.put(small_elements(2, 4));
  late.put(small_elements(0, 2));
  late.close();

  // A segment that was never closed, sealed behind one that was; then a fill that shares both and adds a third.
  for (const uint64_t first : {0, 2, 4}) {
    disk.down = false;
    Writer writer(open.store, request_for("extended", Request::RESUME));
    writer.put(small_elements(first, first + 2));
    first == 2 ? writer.close() : writer.flush();
    disk.down = true;
  }
}

void expect_store(const Files& files) {
  const TempFolder folder;
  write_files(folder.path(), files);
  Disk disk;
  OpenStore open(disk, folder.path());
  ASSERT_EQ(open.store.registry().all().size(), 7);
  const auto expect = [&](const std::string& name, const Elements& elements) {
    const std::shared_ptr<Version> version = open.find(name).sealed;
    ASSERT_NE(version, nullptr) << name;
    EXPECT_TRUE(read_all(*version) == elements) << name;
    EXPECT_THAT(version->check_files(), testing::IsEmpty()) << name;
    uint64_t raw_bytes = 0;
    for (const auto& [index, element] : elements) raw_bytes += element.data.size();
    const Summary summary = Summary::parse(bytes_of(version->manifest()->summary()));
    EXPECT_EQ(summary.elements, elements.size()) << name;
    EXPECT_EQ(summary.total_raw_bytes(), raw_bytes) << name;
  };
  for (const Codec codec : {Codec::none, Codec::snappy, Codec::zstd}) {
    expect(std::string(name_of(codec)), assorted(codec));
    EXPECT_EQ(open.find(std::string(name_of(codec))).sealed->manifest()->metadata(), metadata);
  }
  expect("filters", filtered());
  expect("put", small_elements(0, 6));
  expect("extended", small_elements(0, 4));
  // Nothing needed mending, which would hide a change to the index or the manifests.
  for (const auto& [path, content] : files)
    EXPECT_TRUE(path == "lock" || read_file(folder.path() / path) == content) << path;

  Writer writer(open.store, request_for("extended", Request::RESUME));
  writer.put(small_elements(6, 7));
  writer.close();
  expect("extended", small_elements(0, 7));
}

TEST(Format, ThisReleaseReadsWhatItWrites) {
  const TempFolder folder;
  write_store(folder.path());
  Files files = files_in(folder.path());
  expect_store(files);
  if (std::getenv("TENSORSTASH_WRITE_FIXTURE") == nullptr || HasFailure()) return;
  std::filesystem::remove_all(fixture);
  files.erase("lock");
  write_files(fixture, files);
}

TEST(Format, TheFixtureIsRead) { expect_store(files_in(fixture)); }

TEST(Format, TheFixturesIndicesAreRebuiltAsTheyWere) {
  const Files files = files_in(fixture);
  const TempFolder folder;
  write_files(folder.path(), files);
  Disk disk;
  OpenStore open(disk, folder.path());
  for (const auto& version : open.store.registry().all()) {
    const Path index = version->folder() / "index";
    std::filesystem::remove(index);
    EXPECT_EQ(read_all(*version).size(), version->manifest()->length());
    EXPECT_EQ(read_file(index), files.at(index.lexically_relative(folder.path())));
  }
}

TEST(Format, TheFixtureUsesEveryFilter) {
  using namespace filters;
  std::set<ValueMap::Kind> maps;
  std::set<Step::Kind> steps;
  std::set<Fold> folds;
  std::set<Codec> codecs;
  for (const PlannedSample& sample : filter_samples()) {
    maps.insert(sample.plan.map.kind);
    folds.insert(sample.plan.prediction.fold);
    codecs.insert(sample.plan.lane_codec);
    for (const Chain& chain : sample.plan.chains) {
      for (const Step& step : chain) steps.insert(step.kind);
    }
  }
  EXPECT_EQ(maps.size(), static_cast<size_t>(ValueMap::Kind::own_table) + 1);
  EXPECT_EQ(steps.size(), static_cast<size_t>(Step::Kind::zstd) + 1);
  EXPECT_EQ(folds.size(), static_cast<size_t>(Fold::rotate) + 1);
  EXPECT_EQ(codecs.size(), static_cast<size_t>(Codec::zstd) + 1);
}

std::string as_next_format(std::string_view file) {
  Buffer next(bytes_of(file).first(file.size() - sizeof(uint64_t)));
  store<uint16_t>(format_version + 1, next.data() + 6);
  next.put_fixed(hash_of(next.bytes()));
  return std::string(text_of(next.bytes()));
}

TEST(Format, ANewerStoreIsRefusedUntouched) {
  for (const bool format_file_is_lost : {false, true}) {
    Files files = files_in(fixture);
    for (auto& [path, content] : files) {
      if (path == "format" || path.stem() == "manifest") content = as_next_format(content);
    }
    if (format_file_is_lost) files.erase("format");
    const TempFolder folder;
    write_files(folder.path(), files);
    Disk disk;
    EXPECT_THAT(error_of([&] { OpenStore(disk, folder.path()); }),
                testing::AllOf(testing::StartsWith("Unimplemented"), testing::HasSubstr("upgrade")));
    EXPECT_TRUE(files_in(folder.path()) == files);
  }
}

}  // namespace
}  // namespace tensorstash::test
