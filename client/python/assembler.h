#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "client/batch.h"
#include "client/element.h"
#include "client/python/runtime.h"

namespace tensorstash::python {

/// The Python objects for a node's key and type name, made once for all elements.
struct NodeNames {
  nb::object key;
  nb::object type_name;
};

/// A batch layout with the names of its nodes.
class NamedLayout {
 public:
  struct Node {
    NodeKind kind = NodeKind::leaf;
    uint32_t column = BatchLayout::none;
    NodeNames names;
    std::vector<Node> children;
  };

  explicit NamedLayout(std::shared_ptr<const BatchLayout> layout);

  const std::shared_ptr<const BatchLayout>& layout() const { return layout_; }
  const Node& root() const { return root_; }

 private:
  std::shared_ptr<const BatchLayout> layout_;
  Node root_;
};

/// Turns what was read into Python values, which take over its memory. The GIL guards it.
class Assembler {
 public:
  struct NamedSchema {
    std::shared_ptr<const Schema> schema;
    std::vector<NodeNames> names;
  };

  nb::object element(Element&& element);
  nb::object batch(Batch&& batch, const NamedLayout& layout);

 private:
  std::shared_ptr<const NamedSchema> named(const std::shared_ptr<const Schema>& schema);

  std::shared_ptr<const NamedSchema> latest_;
  std::unordered_map<const Schema*, std::shared_ptr<const NamedSchema>> schemas_;
  size_t cached_nodes_ = 0;
};

}  // namespace tensorstash::python
