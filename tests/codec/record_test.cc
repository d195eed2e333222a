#include <hwy/targets.h>

#include <random>

#include "codec/encoder.h"
#include "codec/record_set.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

constexpr uint64_t salt = 0x1234'5678'9abc'def0;

struct TestElement {
  std::shared_ptr<const Schema> schema;
  std::vector<uint64_t> extents;
  std::string data;
};

/// Makes elements of one random structure, whose shapes and values change from one to the next.
class ElementMaker {
 public:
  explicit ElementMaker(uint64_t seed) : random_(seed) {
    SchemaBuilder builder;
    add_node(builder, 0);
    schema_ = std::make_shared<const Schema>(builder.serialized());
  }

  TestElement next() {
    TestElement element{schema_};
    for (const Field& field : schema_->fields()) {
      std::mt19937_64 fixed(field.node);
      const size_t first = element.extents.size();
      for (size_t axis = 0; axis < field.rank; ++axis) {
        const uint64_t most = field.rank == 1 ? (random_() % 20 == 0 ? 300'000 : 3000) : field.rank == 2 ? 90 : 12;
        element.extents.push_back((field.node + axis) % 3 == 0 ? random_() % most : fixed() % 20);
      }
      const uint64_t count = checked_size({element.extents.data() + first, field.rank}, 1);
      const size_t before = element.data.size();
      if (is_string(field.dtype)) {
        element.data.append((field.rank > 0 ? 4 * count : 0) + (count > 0 ? random_() % 6000 : 0), 'x');
      } else {
        add_values(count, item_bytes(field.dtype), field.node % 4, element.data);
      }
      element.extents.push_back(element.data.size() - before);
    }
    return element;
  }

 private:
  void add_node(SchemaBuilder& builder, uint64_t depth) {
    if (depth == 3 || random_() % 8 < 1 + 3 * depth) {
      const auto dtype = static_cast<DType>(random_() % dtype_traits.size());
      return dtype == DType::none ? builder.leaf(Form::builtin, dtype, 0)
                                  : builder.leaf(Form::array, dtype, random_() % 4);
    }
    const auto kind = std::array{NodeKind::dict, NodeKind::tuple, NodeKind::list}[random_() % 3];
    const size_t children = random_() % 5;
    builder.open(kind, children);
    for (size_t i = 0; i < children; ++i) {
      if (kind == NodeKind::dict) builder.key("key" + std::to_string(i));
      add_node(builder, depth + 1);
    }
  }

  /// Noise, a slow walk, a few distinct values, or mostly zeros.
  void add_values(uint64_t count, size_t size, uint32_t character, std::string& out) {
    std::array<uint64_t, 2> value{};
    for (uint64_t i = 0; i < count; ++i) {
      const uint64_t bits = random_();
      value[0] = std::array{bits, value[0] + bits % 5 - 2, bits % 9 * 0x9e37'79b9'7f4a'7c15,
                            bits % 16 == 0 ? bits >> 56 : 0}[character];
      value[1] = ~value[0];
      out.append(reinterpret_cast<const char*>(value.data()), size);
    }
  }

  std::mt19937_64 random_;
  std::shared_ptr<const Schema> schema_;
};

/// One frame's worth of a segment, in memory.
struct Encoded {
  Encoded(const std::vector<TestElement>& elements, Codec codec, bool filters) {
    Buffer payload;
    HeaderWriter headers;
    for (size_t i = 0; i < elements.size(); ++i) {
      headers.put(elements[i].schema, i, elements[i].extents.data(), payload);
      payload.put(bytes_of(elements[i].data));
    }
    RawFrame raw;
    FrameParser().parse(payload.bytes(), raw);
    Catalog catalog(salt, codec, filters);
    encode_frame(raw, catalog, frame);
    Buffer entries;
    for (const uint32_t id : frame.definitions) entries.put(catalog.entry(id));
    definitions.emplace(salt, entries.bytes());
  }

  RecordSet records_of(uint64_t index, size_t position, const Selection& selection = {}) const {
    RecordSet records;
    records.reset(selection);
    records.add_stored(index, 0, frame.bytes.bytes(), frame.records.at(position).head, *definitions);
    return records;
  }

  static std::string decode(const RecordSet& records) {
    std::string data;
    for (const RecordSet::Chunk& chunk : records.chunks()) {
      // Exactly sized, so that a sanitizer sees any write past the end.
      std::vector<uint8_t> out(chunk.span.size_bytes);
      records.decode_flat(chunk, out.data());
      data += text_of(out);
    }
    return data;
  }

  EncodedFrame frame;
  std::optional<Definitions> definitions;
};

TestElement byte_fields(const std::vector<std::pair<std::string, std::string>>& fields) {
  SchemaBuilder builder;
  builder.open(NodeKind::dict, fields.size());
  TestElement element;
  for (const auto& [key, data] : fields) {
    builder.key(key);
    builder.leaf(Form::array, DType::uint8, 1);
    element.extents.insert(element.extents.end(), {data.size(), data.size()});
    element.data += data;
  }
  element.schema = std::make_shared<const Schema>(builder.serialized());
  return element;
}

std::string noise(size_t size) {
  std::mt19937 random(static_cast<unsigned>(size));
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST(Records, RandomElementsComeBackOnEveryVectorTarget) {
  uint64_t seed = 0;
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    hwy::SetSupportedTargetsForTest(left);
    for (const uint64_t end = seed + 24; seed < end; ++seed) {
      SCOPED_TRACE(testing::Message() << hwy::TargetName(left & -left) << ", seed " << seed);
      std::array makers = {ElementMaker(seed), ElementMaker(seed + 1000)};
      std::vector<TestElement> elements(12);
      for (size_t i = 0; i < elements.size(); ++i) elements[i] = makers[i % 3 / 2].next();
      const Encoded encoded(elements, static_cast<Codec>(seed % 3), seed % 4 != 0);
      for (size_t i = 0; i < elements.size(); ++i) {
        const RecordSet records = encoded.records_of(i, i);
        EXPECT_EQ(text_of(records.schemas().at(0)->serialized()), text_of(elements[i].schema->serialized()));
        EXPECT_EQ(records.extents(), elements[i].extents);
        EXPECT_TRUE(Encoded::decode(records) == elements[i].data);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Records, ASmallRecordHasAtMostSixteenBytesOfOverhead) {
  for (const size_t size : {16, 1024, 8192}) {
    const Encoded encoded({byte_fields({{"a", noise(size)}})}, Codec::snappy, true);
    EXPECT_LE(encoded.frame.bytes.size(), size + 16);
  }
}

TEST(Records, ARecordInAnotherElementsPlaceIsRefused) {
  const Encoded encoded({byte_fields({{"a", "zero"}}), byte_fields({{"a", "one!"}})}, Codec::snappy, true);
  EXPECT_ERROR(encoded.records_of(0, 1), Code::data_loss, "element 0 .* is element 1");
}

TEST(Records, AChangedValueInASmallRecordIsRefused) {
  Encoded encoded({byte_fields({{"a", "value"}})}, Codec::none, false);
  encoded.frame.bytes.data()[encoded.frame.bytes.size() - 1] ^= 1;
  EXPECT_ERROR(encoded.records_of(0, 0), Code::data_loss, "element 0 .*checksum of its record");
}

TEST(Records, AChunkFromAnotherElementIsRefused) {
  const TestElement element = byte_fields({{"a", noise(20'000)}});
  Encoded encoded({element, element}, Codec::none, false);
  const size_t second = encoded.frame.bytes.size() / 2;
  std::memcpy(encoded.frame.bytes.data(), encoded.frame.bytes.data() + second, encoded.frame.records[0].head);
  EXPECT_ERROR(Encoded::decode(encoded.records_of(0, 0)), Code::data_loss, "element 0 .*checksum");
}

TEST(Records, ASmallFieldIsReadWithoutTouchingALargeOne) {
  Encoded encoded({byte_fields({{"large", noise(600'000)}, {"small", "label"}})}, Codec::snappy, true);
  std::memset(encoded.frame.bytes.data(), 0xff, 600'000);
  EXPECT_EQ(Encoded::decode(encoded.records_of(0, 0, {std::vector<std::string>{"small"}})), "label");
  EXPECT_ERROR(encoded.records_of(0, 0), Code::data_loss, "element 0");
}

/// Records whose checksums hold, but whose metadata disagrees with their payload.
class Forgery : public testing::TestWithParam<Codec> {
 protected:
  /// One uint8 field. Adding the record must fail, since that is all that happens before the reader allocates.
  void add(uint64_t dimension, uint64_t field_bytes, uint64_t chunk_bytes, size_t stream_bytes) {
    const TestElement element = byte_fields({{"a", std::string(stream_bytes, 'x')}});
    Buffer layout;
    Layout{1, element.schema, {0, 0}, {0, 1}}.serialize(layout);
    Buffer entries;
    put_definition(1, DefinitionKind::schema, element.schema->serialized(), salt, entries);
    put_definition(2, DefinitionKind::layout, layout.bytes(), salt, entries);
    Buffer record;
    begin_entry(record);
    for (const uint64_t number : {uint64_t{7}, uint64_t{2}, dimension, field_bytes}) record.put_varint(number);
    record.put_varint(chunk_bytes << 3 | static_cast<uint8_t>(GetParam()));
    compress(GetParam(), std::array{bytes_of(element.data)}, record);
    finish_entry(record, 0, EntryType::record, salt);
    RecordSet().add_stored(7, 0, record.bytes(), 0, Definitions(salt, entries.bytes()));
  }
};
INSTANTIATE_TEST_SUITE_P(Records, Forgery, testing::Values(Codec::none, Codec::snappy, Codec::zstd));

TEST_P(Forgery, IsFoundBeforeAllocatingWithBothSizes) {
  EXPECT_NO_THROW(add(100, 100, 100, 100));
  EXPECT_ERROR(add(101, 100, 100, 100), Code::data_loss, "element 7 .*100 bytes.*takes 101");
  EXPECT_ERROR(add(101, 101, 100, 100), Code::data_loss, "element 7 .*101 bytes.*declares 100");
  EXPECT_ERROR(add(101, 101, 101, 100), Code::data_loss, "element 7 .*101 bytes.*declares 100");
  EXPECT_ERROR(add(99, 99, 99, 100), Code::data_loss, "element 7 .*99 bytes.*declares 100");
  EXPECT_ERROR(add(4'000'000'000, 4'000'000'000, 100, 100), Code::data_loss, "element 7");
  EXPECT_ERROR(add(5'000'000'000, 5'000'000'000, 100, 100), Code::data_loss, "element 7 .*5000000000");
}

}  // namespace
}  // namespace tensorstash
