#include "codec/tensorflow/saved_dataset.h"

#include <algorithm>

#include "codec/limits.h"
#include "codec/tensorflow/types.h"
#include "codec/tensorflow/wire.h"

namespace tensorstash::tf {
namespace {

// The kinds of StructuredValue.
constexpr uint64_t tensor_spec_kind = 33;
constexpr uint64_t type_spec_kind = 34;
constexpr uint64_t list_kind = 51;
constexpr uint64_t tuple_kind = 52;
constexpr uint64_t dict_kind = 53;
constexpr uint64_t named_tuple_kind = 54;

// The fields of those.
constexpr uint64_t children_field = 1;
constexpr uint64_t tuple_name_field = 1;
constexpr uint64_t named_children_field = 2;
constexpr uint64_t key_field = 1;
constexpr uint64_t value_field = 2;
constexpr uint64_t shape_field = 2;
constexpr uint64_t dtype_field = 3;
constexpr uint64_t class_field = 1;
constexpr uint64_t state_field = 2;
constexpr uint64_t class_name_field = 3;

// The classes of type_spec.
constexpr uint64_t sparse_class = 1;
constexpr uint64_t ragged_class = 3;
constexpr uint64_t optional_class = 7;
constexpr uint64_t registered_class = 12;
constexpr std::string_view none_class_name = "tf.NoneTensorSpec";

// The fields of snapshot.metadata.
constexpr uint64_t run_id_field = 2;
constexpr uint64_t created_field = 3;
constexpr uint64_t version_field = 4;
constexpr uint64_t dtypes_field = 5;
constexpr uint64_t elements_field = 6;
constexpr uint64_t finalized_field = 1000;
constexpr uint64_t snapshot_version = 2;

struct Child {
  std::optional<std::string> key;
  Bytes message;
};

std::string read_name(const WireField& field) {
  const std::string_view name = text_of(field.sized());
  if (!is_utf8(name)) fail(Code::data_loss, "the name {} is not UTF-8", quote(name));
  return std::string(name);
}

void check_node_count(size_t count) {
  if (count >= limits::nodes) fail(Code::out_of_range, "the spec has more than {} parts", limits::nodes);
}

void read_tensor_spec(Bytes message, SpecNode& node) {
  uint64_t number = 0;
  std::vector<uint64_t> shape;
  bool known = true;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == shape_field) known = read_partial_shape(field.sized(), shape);
    if (field.number == dtype_field) number = field.integer();
  });
  node.dtype = type_numbered(number).dtype;
  if (known) node.shape = std::move(shape);
}

void read_type_spec(Bytes message, SpecNode& node) {
  uint64_t number = 0;
  std::string_view name;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == class_field) number = field.integer();
    if (field.number == class_name_field) name = text_of(field.sized());
  });
  if (number == sparse_class || number == ragged_class || number == optional_class) {
    node.dtype = DType::variant;
  } else if (name != none_class_name) {
    fail(Code::unimplemented, "a component of the type {} (class {}) is not supported", quote(name), number);
  }
}

std::vector<Child> read_children(Bytes message, SpecNode& node) {
  std::vector<Child> children;
  const bool named = node.kind == NodeKind::named_tuple;
  for_each_field(message, [&](const WireField& field) {
    if (named && field.number == tuple_name_field) node.type_name = read_name(field);
    if (field.number != (named ? named_children_field : children_field)) return;
    check_node_count(children.size());
    if (!has_keys(node.kind)) return children.push_back({.message = field.sized()});
    Child& child = children.emplace_back(Child{.key = ""});
    for_each_field(field.sized(), [&](const WireField& part) {
      if (part.number == key_field) child.key = read_name(part);
      if (part.number == value_field) child.message = part.sized();
    });
  });
  if (node.kind == NodeKind::dict) std::ranges::sort(children, {}, &Child::key);
  node.children = static_cast<uint32_t>(children.size());
  return children;
}

void read_node(const Child& self, size_t depth, Spec& spec) {
  if (depth > limits::nesting) fail(Code::out_of_range, "the spec nests more than {} deep", limits::nesting);
  check_node_count(spec.size());
  WireField value;
  for_each_field(self.message, [&](const WireField& field) { value = field; });
  SpecNode& node = spec.emplace_back(SpecNode{.key = self.key});
  switch (value.number) {
    case tensor_spec_kind:
      return read_tensor_spec(value.sized(), node);
    case type_spec_kind:
      return read_type_spec(value.sized(), node);
    case list_kind:
      node.kind = NodeKind::list;
      break;
    case tuple_kind:
      node.kind = NodeKind::tuple;
      break;
    case dict_kind:
      node.kind = NodeKind::dict;
      break;
    case named_tuple_kind:
      node.kind = NodeKind::named_tuple;
      break;
    default:
      fail(Code::data_loss, "the spec has a value of kind {}, which describes no tensor or container", value.number);
  }
  for (const Child& child : read_children(value.sized(), node)) read_node(child, depth + 1, spec);
}

void put_leaf(const SpecNode& node, Buffer& out) {
  Buffer body;
  if (!node.is_component()) {
    Buffer no_state;
    put_sized(tuple_kind, {}, no_state);
    put_integer(class_field, registered_class, body);
    put_sized(state_field, no_state.bytes(), body);
    put_sized(class_name_field, bytes_of(none_class_name), body);
    return put_sized(type_spec_kind, body.bytes(), out);
  }
  if (node.shape) {
    put_shape(shape_field, *node.shape, body);
  } else {
    constexpr std::array<uint8_t, 2> unknown_rank = {3 << 3, 1};
    put_sized(shape_field, unknown_rank, body);
  }
  put_integer(dtype_field, find_type(node.dtype)->number, body);
  put_sized(tensor_spec_kind, body.bytes(), out);
}

/// Takes the node at `next`, and its descendants.
void put_node(const SpecNode*& next, Buffer& out) {
  const SpecNode& node = *next++;
  if (node.kind == NodeKind::leaf) return put_leaf(node, out);
  const bool named = node.kind == NodeKind::named_tuple;
  Buffer body;
  if (named) put_sized(tuple_name_field, bytes_of(node.type_name), body);
  for (uint32_t i = 0; i < node.children; ++i) {
    const std::optional<std::string>& key = next->key;
    Buffer child;
    put_node(next, child);
    if (key) {
      Buffer pair;
      put_sized(key_field, bytes_of(*key), pair);
      put_sized(value_field, child.bytes(), pair);
      child = std::move(pair);
    }
    put_sized(named ? named_children_field : children_field, child.bytes(), body);
  }
  const uint64_t unnamed_kind = node.kind == NodeKind::dict ? dict_kind : tuple_kind;
  put_sized(named ? named_tuple_kind : unnamed_kind, body.bytes(), out);
}

}  // namespace

Spec read_spec(Bytes message) {
  Spec spec;
  read_node({.message = message}, 0, spec);
  return spec;
}

void put_spec(const Spec& spec, Buffer& out) {
  const SpecNode* next = spec.data();
  put_node(next, out);
}

Snapshot read_snapshot(Bytes message) {
  Snapshot snapshot;
  uint64_t version = 0;
  uint64_t elements = 0;
  bool finalized = false;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == run_id_field) snapshot.run_id = text_of(field.sized());
    if (field.number == created_field) snapshot.created_microseconds = field.integer();
    if (field.number == version_field) version = field.integer();
    if (field.number == elements_field) elements = field.integer();
    if (field.number == finalized_field) finalized = field.integer() != 0;
    if (field.number != dtypes_field) return;
    field.for_each_varint([&](uint64_t number) { snapshot.dtypes.push_back(type_numbered(number).dtype); });
  });
  if (snapshot.run_id.empty() || snapshot.run_id.find_first_not_of("0123456789") != std::string::npos) {
    fail(Code::data_loss, "the run id {} is not a number", quote(snapshot.run_id));
  }
  if (!finalized) fail(Code::incomplete, "the dataset was never saved to its end, or this file is cut short");
  if (version != snapshot_version) fail(Code::unimplemented, "version {} of saved datasets is not supported", version);
  if (static_cast<int64_t>(elements) >= 0) snapshot.elements = elements;
  return snapshot;
}

void put_snapshot(const Snapshot& snapshot, Buffer& out) {
  put_sized(run_id_field, bytes_of(snapshot.run_id), out);
  put_integer(created_field, snapshot.created_microseconds, out);
  put_integer(version_field, snapshot_version, out);
  for (const DType dtype : snapshot.dtypes) put_integer(dtypes_field, find_type(dtype)->number, out);
  put_integer(elements_field, snapshot.elements.value_or(unknown_size), out);
  put_integer(finalized_field, 1, out);
}

}  // namespace tensorstash::tf
