#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "codec/schema.h"

namespace tensorstash {

/// What many elements have in common: the union of their structures, with each field's shape and sizes.
/// Dicts unite their keys. Where elements disagree in any other way but shape, the node is `mixed` and has no children.
/// So are the widest containers, if the union would have more nodes than an element may.
struct Summary {
  static constexpr int64_t varies = -1;

  NodeKind kind = NodeKind::leaf;
  Key key;
  std::string type_name;
  /// How many elements have this node.
  uint64_t elements = 0;

  // Of a leaf:
  Form form = Form::array;
  DType dtype = DType::none;
  std::vector<int64_t> shape;

  // Of a leaf or a mixed node:
  uint64_t raw_bytes = 0;
  uint64_t stored_bytes = 0;
  std::set<std::string> filters;

  std::vector<Summary> children;

  /// Whether nothing has been merged into it.
  bool empty() const { return elements == 0 && raw_bytes == 0 && kind == NodeKind::leaf && dtype == DType::none; }
  uint64_t total_raw_bytes() const;
  void merge(const Summary& other);
  void add_child(Summary child);
  /// The position of the child with this key, or `children.size()`.
  size_t find_child(const Key& child_key) const;

  /// Calls `visit` with the path of every leaf and mixed node, in order.
  void for_each_field(const std::function<void(const std::string&, const Summary&)>& visit,
                      const std::string& path = {}) const;

  void serialize(Buffer& out) const;
  /// No bytes give an empty summary. Throws DataLoss if it is malformed.
  static Summary parse(Bytes bytes);

 private:
  void shed_nodes();
  void become_mixed();
  void absorb_sizes(const Summary& other);

  std::map<std::pair<std::string, bool>, size_t> positions_;
  size_t descendants_ = 0;
};

/// Whether leaves of this kind can be stacked into one array.
constexpr bool is_stackable(Form form, DType dtype) { return is_numeric(dtype) && form <= Form::torch; }

}  // namespace tensorstash
