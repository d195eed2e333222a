#include <complex>
#include <random>

#include "codec/limits.h"
#include "codec/summary.h"
#include "tests/expect_error.h"

namespace tensorstash {
namespace {

/// With the keys that make paths ambiguous.
void add_random_node(SchemaBuilder& builder, std::mt19937& random, unsigned depth) {
  if (depth == 4 || random() % 4 == 0) return builder.leaf(Form::builtin, DType::none, 0);
  if (random() % 5 == 0) {
    builder.open(NodeKind::custom, 1, "type");
    return add_random_node(builder, random, depth + 1);
  }
  std::array keys = {"", "a", "ab", "a/b", "b", "/"};
  std::shuffle(keys.begin(), keys.end(), random);
  const size_t children = random() % 4;
  builder.open(NodeKind::dict, children);
  for (size_t i = 0; i < children; ++i) {
    builder.key(keys[i]);
    add_random_node(builder, random, depth + 1);
  }
}

TEST(Schema, FindsTheFirstFieldWithAPathAndNoOther) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    SchemaBuilder builder;
    add_random_node(builder, random, 0);
    const Schema schema(builder.serialized());
    std::map<std::string, std::optional<size_t>> firsts;
    for (size_t i = 0; i < schema.fields().size(); ++i) firsts.emplace(schema.path(schema.fields()[i].node), i);
    for (uint32_t node = 0; node < schema.nodes().size(); ++node) {
      for (const std::string& path : {schema.path(node), schema.path(node) + '/', schema.path(node) + 'b'}) {
        ASSERT_EQ(schema.find_field(path), firsts[path]) << path << " in round " << round;
      }
    }
  }
}

Summary node_of(NodeKind kind, std::string key) {
  Summary node;
  node.kind = kind;
  node.key.text = std::move(key);
  node.elements = 1;
  if (kind == NodeKind::leaf) {
    node.dtype = DType::uint8;
    node.raw_bytes = 1;
  }
  return node;
}

TEST(Summary, ADictWhoseKeysKeepChangingBecomesOneField) {
  constexpr uint64_t fields_each = 200;
  constexpr uint64_t elements = limits::nodes / fields_each + 10;
  Summary all;
  for (uint64_t i = 0; i < elements; ++i) {
    Summary object = node_of(NodeKind::dict, std::to_string(i));
    for (uint64_t j = 0; j < fields_each; ++j) object.add_child(node_of(NodeKind::leaf, std::to_string(j)));
    Summary by_id = node_of(NodeKind::dict, "by id");
    by_id.add_child(std::move(object));
    Summary element = node_of(NodeKind::dict, "");
    element.add_child(node_of(NodeKind::leaf, "label"));
    element.add_child(std::move(by_id));
    all.merge(element);
  }
  ASSERT_EQ(all.children.size(), 2);
  EXPECT_EQ(all.children[0].dtype, DType::uint8);
  EXPECT_EQ(all.children[1].kind, NodeKind::mixed);
  EXPECT_EQ(all.children[1].elements, elements);
  EXPECT_EQ(all.total_raw_bytes(), elements * (fields_each + 1));
}

TEST(Tensor, ValuesAreReadOnlyAsTheirOwnType) {
  alignas(16) const std::array<uint8_t, 16> zeros{};
  const auto of = [&](DType dtype) { return Tensor{dtype, {}, zeros}; };
  EXPECT_EQ(of(DType::float32).values<float>().size(), 4);
  EXPECT_EQ(of(DType::int64).values<int64_t>().size(), 2);
  EXPECT_EQ(of(DType::boolean).values<bool>().size(), 16);
  EXPECT_EQ(of(DType::bfloat16).values<uint16_t>().size(), 8);
  EXPECT_EQ(of(DType::complex64).values<std::complex<float>>().size(), 2);
  EXPECT_EQ(of(DType::text).values<char>().size(), 16);
  EXPECT_ERROR(of(DType::float64).values<float>(), Code::invalid_argument, "float64.*4-byte");
  EXPECT_ERROR(of(DType::int32).values<float>(), Code::invalid_argument, "int32");
  EXPECT_ERROR(of(DType::int32).values<uint32_t>(), Code::invalid_argument, "int32");
  EXPECT_ERROR(of(DType::uint8).values<int8_t>(), Code::invalid_argument, "uint8");
  EXPECT_ERROR(of(DType::float32).values<uint32_t>(), Code::invalid_argument, "float32");
  EXPECT_ERROR(of(DType::complex64).values<double>(), Code::invalid_argument, "complex64");
}

}  // namespace
}  // namespace tensorstash
