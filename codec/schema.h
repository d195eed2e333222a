#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/tensor.h"

namespace tensorstash {

/// The numbers of this enum and the next are part of the file format.
enum class NodeKind : uint8_t {
  leaf,
  dict,
  tuple,
  list,
  named_tuple,  ///< Has a type name, and keys.
  custom,       ///< A registered type: its name, and one child that stands for the value.
  mixed,        ///< Only in a Summary: elements disagree on what is here.
};

/// What a leaf was in the language that wrote it, so that it comes back as the same type.
enum class Form : uint8_t {
  array,         ///< A NumPy array; of objects, if it holds strings. Also what C++ writes.
  scalar,        ///< A NumPy scalar.
  builtin,       ///< int (int64), float (float64), bool, str, bytes or None.
  list,          ///< A list of like builtins.
  scalar_list,   ///< A list of like NumPy scalars.
  torch,         ///< A torch tensor.
  big_integer,   ///< An int beyond int64, as hexadecimal text.
  fixed_text,    ///< A NumPy "U" array, as uint32 with the width as one more dimension.
  fixed_bytes,   ///< A NumPy "S" array, as uint8 with the width as one more dimension.
  string_array,  ///< A NumPy StringDType array.
};

/// A child's name in its parent. Children of tuples and lists have their position as an integer key.
struct Key {
  std::string text;  ///< In decimal, for an integer.
  bool integer = false;

  bool operator==(const Key&) const = default;
};

struct Node {
  NodeKind kind = NodeKind::leaf;
  Key key;
  std::string type_name;
  uint32_t parent = 0;
  uint32_t children = 0;
  /// The node after this one's descendants: its next sibling, if it has one.
  uint32_t end = 0;
  /// The fields at or below this node.
  uint32_t first_field = 0;
  uint32_t end_field = 0;
};

struct Field {
  uint32_t node = 0;
  Form form = Form::array;
  DType dtype = DType::none;
  uint8_t rank = 0;
  /// Where this field's numbers start in an element's extents.
  uint32_t first_extent = 0;

  Shape shape(const uint64_t* extents) const { return {extents + first_extent, rank}; }
  uint64_t size_bytes(const uint64_t* extents) const { return extents[first_extent + rank]; }
};

/// An element's structure, keys, dtypes and ranks: everything but its shapes and values.
/// The shapes are apart, in the element's *extents*: for each field its dimensions, then its size in bytes.
class Schema {
 public:
  /// Takes what a SchemaBuilder made. Throws OutOfRange past a limit, and DataLoss if it is malformed.
  explicit Schema(Bytes serialized);

  Bytes serialized() const { return bytes_of(serialized_); }
  /// Depth first, so the root is node 0 and a node's first child follows it.
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Field>& fields() const { return fields_; }
  size_t extent_count() const { return extent_count_; }

  /// A node's name for users, such as "meta/id". The root's is empty.
  std::string path(uint32_t node) const;
  std::optional<size_t> find_field(std::string_view path) const;

  /// Checks each field's declared size against its shape, and returns the element's size.
  /// Throws OutOfRange for an overflow or an element past the limit, and `mismatch` for a size that disagrees.
  uint64_t check_extents(const uint64_t* extents, Code mismatch) const;

 private:
  void parse_node(ByteReader& in, Key key, uint32_t parent, size_t depth);
  void parse_leaf(ByteReader& in);

  std::string serialized_;
  std::vector<Node> nodes_;
  std::vector<Field> fields_;
  uint32_t extent_count_ = 0;
};

/// Serialises a schema during a depth-first walk of an element. Cheap enough to run for every element.
class SchemaBuilder {
 public:
  void clear() { out_.clear(); }
  Bytes serialized() const { return out_.bytes(); }

  /// Starts a container, whose `children` follow. Each child of a dict or named tuple comes after its key.
  void open(NodeKind kind, size_t children, std::string_view type_name = {});
  void key(std::string_view text, bool integer = false);
  /// Throws OutOfRange for a rank past the limit.
  void leaf(Form form, DType dtype, size_t rank);

 private:
  Buffer out_;
};

constexpr bool has_keys(NodeKind kind) { return kind == NodeKind::dict || kind == NodeKind::named_tuple; }
constexpr bool has_type_name(NodeKind kind) { return kind == NodeKind::named_tuple || kind == NodeKind::custom; }

/// The path of the child `key` of the node at `parent`.
std::string join_path(std::string_view parent, std::string_view key);

}  // namespace tensorstash
