#include "codec/schema.h"

#include <unordered_set>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

void check_rank(size_t rank) {
  if (rank > limits::rank) fail(Code::out_of_range, "a rank of {} is over the limit of {}", rank, limits::rank);
}

bool form_can_hold(Form form, DType dtype, size_t rank) {
  const bool is_builtin =
      is_string(dtype) || dtype == DType::int64 || dtype == DType::float64 || dtype == DType::boolean;
  switch (form) {
    case Form::array:
      return dtype != DType::none;
    case Form::scalar:
      return rank == 0 && dtype != DType::none && dtype != DType::variant;
    case Form::builtin:
      return rank == 0 && (is_builtin || dtype == DType::none);
    case Form::list:
      return rank == 1 && is_builtin;
    case Form::scalar_list:
      return rank == 1 && is_numeric(dtype);
    case Form::torch:
      return is_numeric(dtype);
    case Form::big_integer:
      return rank == 0 && dtype == DType::text;
    case Form::fixed_text:
      return rank > 0 && dtype == DType::uint32;
    case Form::fixed_bytes:
      return rank > 0 && dtype == DType::uint8;
    case Form::string_array:
      return dtype == DType::text;
  }
  return false;
}

Key parse_key(ByteReader& in) {
  const uint64_t header = in.varint();
  return {std::string(text_of(in.take(header >> 1))), (header & 1) != 0};
}

/// The path of the node at `position` is the first `matched` bytes of `path`. It compares keys and spells out no path.
std::optional<size_t> find_below(const std::vector<Node>& nodes, uint32_t position, std::string_view path,
                                 size_t matched) {
  const Node& node = nodes[position];
  if (node.kind == NodeKind::leaf)
    return matched == path.size() ? std::optional<size_t>(node.first_field) : std::nullopt;
  if (node.kind == NodeKind::custom) return find_below(nodes, position + 1, path, matched);
  if (matched > 0 && !path.substr(matched++).starts_with('/')) return std::nullopt;
  for (uint32_t child = position + 1; child < node.end; child = nodes[child].end) {
    const std::string& key = nodes[child].key.text;
    if (!path.substr(matched).starts_with(key)) continue;
    if (const std::optional<size_t> found = find_below(nodes, child, path, matched + key.size())) return found;
  }
  return std::nullopt;
}

}  // namespace

Schema::Schema(Bytes serialized) {
  if (serialized.size() > limits::schema_bytes) {
    fail(Code::out_of_range, "an element's keys and structure take {} bytes, over the limit of {}", serialized.size(),
         limits::schema_bytes);
  }
  serialized_ = text_of(serialized);
  ByteReader in(this->serialized());
  parse_node(in, {}, 0, 0);
  in.expect_end("the schema");
}

void Schema::parse_node(ByteReader& in, Key key, uint32_t parent, size_t depth) {
  if (nodes_.size() == limits::nodes) {
    fail(Code::out_of_range, "an element may have at most {} fields and containers; gather values into arrays",
         limits::nodes);
  }
  const auto self = static_cast<uint32_t>(nodes_.size());
  const auto kind = static_cast<NodeKind>(in.varint(static_cast<uint8_t>(NodeKind::custom), "a node's kind"));
  nodes_.push_back(
      {.kind = kind, .key = std::move(key), .parent = parent, .first_field = static_cast<uint32_t>(fields_.size())});
  if (kind == NodeKind::leaf) {
    parse_leaf(in);
  } else {
    if (depth == limits::nesting) {
      fail(Code::out_of_range, "an element may nest at most {} containers deep", limits::nesting);
    }
    if (has_type_name(kind)) nodes_[self].type_name = text_of(in.sized());
    const uint64_t children = in.varint(in.remaining(), "a container's size");
    if (kind == NodeKind::custom && children != 1) fail(Code::data_loss, "a custom node has {} children", children);
    nodes_[self].children = static_cast<uint32_t>(children);
    std::unordered_set<std::string> seen;
    for (uint64_t i = 0; i < children; ++i) {
      Key child = has_keys(kind) ? parse_key(in) : Key{std::to_string(i), true};
      if (has_keys(kind) && !seen.insert(child.text + (child.integer ? 'i' : 's')).second) {
        fail(Code::data_loss, "the key {} appears twice", quote(child.text));
      }
      parse_node(in, std::move(child), self, depth + 1);
    }
  }
  nodes_[self].end = static_cast<uint32_t>(nodes_.size());
  nodes_[self].end_field = static_cast<uint32_t>(fields_.size());
}

void Schema::parse_leaf(ByteReader& in) {
  const auto form = static_cast<Form>(in.varint(static_cast<uint8_t>(Form::string_array), "a leaf's form"));
  const auto dtype = static_cast<DType>(in.varint(dtype_traits.size() - 1, "a dtype"));
  const uint64_t rank = in.varint();
  check_rank(rank);
  if (!form_can_hold(form, dtype, rank)) {
    fail(Code::data_loss, "a leaf of form {} cannot hold {} of rank {}", static_cast<int>(form), name_of(dtype), rank);
  }
  fields_.push_back({static_cast<uint32_t>(nodes_.size() - 1), form, dtype, static_cast<uint8_t>(rank), extent_count_});
  extent_count_ += static_cast<uint32_t>(rank) + 1;
  if (extent_count_ > limits::extents) {
    fail(Code::out_of_range, "an element's fields and their dimensions may number at most {}", limits::extents);
  }
}

std::string Schema::path(uint32_t node) const {
  if (node == 0) return {};
  const uint32_t parent = nodes_[node].parent;
  return nodes_[parent].kind == NodeKind::custom ? path(parent) : join_path(path(parent), nodes_[node].key.text);
}

std::optional<size_t> Schema::find_field(std::string_view path) const { return find_below(nodes_, 0, path, 0); }

uint64_t Schema::check_extents(const uint64_t* extents, Code mismatch) const {
  uint64_t total = 0;
  for (const Field& field : fields_) {
    const uint64_t declared = field.size_bytes(extents);
    const bool strings = is_string(field.dtype);
    const uint64_t per_item = strings && field.rank > 0 ? sizeof(uint32_t) : item_bytes(field.dtype);
    const uint64_t needed = checked_size(field.shape(extents), per_item);
    const bool has_contents = strings && (field.rank == 0 || needed > 0);
    if (has_contents ? declared < needed : declared != needed) {
      check_element_bytes(needed);
      fail(mismatch, "field {} has {} bytes, but {}{} takes {}{}", quote(path(field.node)), declared,
           name_of(field.dtype), describe(field.shape(extents)), has_contents ? "at least " : "", needed);
    }
    total = checked_sum(total, declared);
  }
  check_element_bytes(total);
  return total;
}

void SchemaBuilder::open(NodeKind kind, size_t children, std::string_view type_name) {
  out_.put_fixed(kind);
  if (has_type_name(kind)) out_.put_sized(bytes_of(type_name));
  out_.put_varint(children);
}

void SchemaBuilder::key(std::string_view text, bool integer) {
  out_.put_varint(text.size() << 1 | (integer ? 1 : 0));
  out_.put(bytes_of(text));
}

void SchemaBuilder::leaf(Form form, DType dtype, size_t rank) {
  check_rank(rank);
  out_.put_fixed(NodeKind::leaf);
  out_.put_fixed(form);
  out_.put_fixed(dtype);
  out_.put_varint(rank);
}

std::string join_path(std::string_view parent, std::string_view key) {
  return parent.empty() ? std::string(key) : fmt::format("{}/{}", parent, key);
}

}  // namespace tensorstash
