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

/// How a batch gives its numeric arrays.
struct Tensors {
  /// All as torch tensors, and not just those that were written as such.
  bool as_torch = false;
  /// If valid, what gives their memory, as for PinnedStock.
  nb::object allocate_pinned;
};

/// Turns what was read into Python values, which take over its memory. The GIL guards it.
class Assembler {
 public:
  struct NamedSchema {
    std::shared_ptr<const Schema> schema;
    std::vector<NodeNames> names;
  };

  /// A node of a batch layout.
  struct NamedNode {
    NodeKind kind = NodeKind::leaf;
    uint32_t column = BatchLayout::none;
    NodeNames names;
    std::vector<NamedNode> children;
  };

  nb::object element(Element&& element);
  nb::object batch(Batch&& batch, const Tensors& tensors);

 private:
  std::shared_ptr<const NamedSchema> named(const std::shared_ptr<const Schema>& schema);

  struct NamedLayout {
    std::shared_ptr<const BatchLayout> layout;
    NamedNode root;
  };

  std::shared_ptr<const NamedLayout> latest_layout_;
  std::shared_ptr<const NamedSchema> latest_;
  std::unordered_map<const Schema*, std::shared_ptr<const NamedSchema>> schemas_;
  size_t cached_nodes_ = 0;
};

}  // namespace tensorstash::python
