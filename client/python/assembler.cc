#include "client/python/assembler.h"

#include "client/python/pinned.h"
#include "client/python/values.h"
#include "codec/limits.h"

namespace tensorstash::python {
namespace {

NodeNames names_of(NodeKind kind, const Key& key, const std::string& type_name) {
  NodeNames names{make_str(key.text), has_type_name(kind) ? make_str(type_name) : nb::object()};
  if (key.integer) {
    names.key = owned(PyLong_FromUnicodeObject(names.key.ptr(), 10));
  } else {
    // Lookups with a literal then succeed on the pointer.
    PyObject* text = names.key.release().ptr();
    PyUnicode_InternInPlace(&text);
    names.key = nb::steal(text);
  }
  return names;
}

Assembler::NamedNode name_node(const BatchLayout::Node& node) {
  Assembler::NamedNode named{node.kind, node.column, names_of(node.kind, node.key, node.type_name)};
  for (const BatchLayout::Node& child : node.children) named.children.push_back(name_node(child));
  return named;
}

struct Child {
  nb::handle key;
  nb::object value;
};

/// `next_child` is called `size` times.
template <typename NextChild>
nb::object make_container(NodeKind kind, nb::handle type_name, size_t size, const NextChild& next_child) {
  if (kind == NodeKind::custom) return call(hooks().make_custom, type_name, next_child().value);
  if (!has_keys(kind)) {
    nb::object list = make_list(size, [&](size_t /*position*/) { return next_child().value; });
    return kind == NodeKind::list ? list : owned(PyList_AsTuple(list.ptr()));
  }
  nb::object dict = owned(PyDict_New());
  for (size_t i = 0; i < size; ++i) {
    const Child child = next_child();
    if (PyDict_SetItem(dict.ptr(), child.key.ptr(), child.value.ptr()) < 0) throw nb::python_error();
  }
  return kind == NodeKind::dict ? dict : call(hooks().make_named_tuple, type_name, dict);
}

/// The value at one node of an element. `make_field` makes each leaf from its position.
template <typename MakeField>
nb::object make_node(const Assembler::NamedSchema& named, uint32_t position, const MakeField& make_field) {
  const std::vector<Node>& nodes = named.schema->nodes();
  const Node& node = nodes[position];
  if (node.kind == NodeKind::leaf) return make_field(node.first_field);
  uint32_t next = position + 1;
  return make_container(node.kind, named.names[position].type_name, node.children, [&] {
    const uint32_t child = std::exchange(next, nodes[next].end);
    return Child{named.names[child].key, make_node(named, child, make_field)};
  });
}

bool is_in_custom_type(const Schema& schema, uint32_t node) {
  while (node != 0 && schema.nodes()[node].kind != NodeKind::custom) node = schema.nodes()[node].parent;
  return schema.nodes()[node].kind == NodeKind::custom;
}

class BatchAssembly {
 public:
  BatchAssembly(Batch& batch, std::vector<std::shared_ptr<const Assembler::NamedSchema>> schemas,
                const Tensors& tensors)
      : batch_(batch), schemas_(std::move(schemas)), tensors_(tensors) {}

  nb::object make(const Assembler::NamedNode& node) {
    if (node.kind == NodeKind::leaf) return node.column == BatchLayout::none ? nb::none() : make_column(node.column);
    auto next = node.children.begin();
    nb::object container = make_container(node.kind, node.names.type_name, node.children.size(), [&] {
      const Assembler::NamedNode& child = *next++;
      return Child{child.names.key, make(child)};
    });
    return node.kind == NodeKind::list ? call(hooks().field_list, container) : container;
  }

 private:
  /// A column's block.
  struct Memory {
    const uint8_t* start;
    nb::handle pinned;
    ViewedBlock block;
  };

  nb::object make_column(uint32_t column) {
    const BatchLayout::Column& plan = batch_.layout->columns()[column];
    const Tensor whole = plan.stacked ? batch_.stacked(column) : Tensor();
    Block& block = batch_.columns[column].block;
    Memory memory{block.get(), pinned_tensor_of(block), ViewedBlock(std::move(block))};
    if (!plan.stacked) {
      return make_list(batch_.size(), [&](size_t row) { return make_cell(batch_.rows[row], column, memory); });
    }
    nb::object stack = make_leaf(plan.form == Form::torch ? Form::torch : Form::array, whole, true, memory);
    return plan.type_name.empty() ? stack : call(hooks().make_custom, make_str(plan.type_name), stack);
  }

  nb::object make_cell(const Batch::Row& row, uint32_t column, Memory& memory) const {
    const uint32_t node = batch_.structures[row.structure].binding.node_of_column[column];
    if (node == BatchLayout::none) return nb::none();
    const Assembler::NamedSchema& named = *schemas_[row.structure];
    const uint64_t* const extents = batch_.extents_of(row);
    return make_node(named, node, [&](uint32_t position) {
      const Field& field = named.schema->fields()[position];
      const Bytes data(batch_.field_data[row.first_field + position], field.size_bytes(extents));
      // A registered type's decoder gets what its encoder gave.
      const bool may_convert = tensors_.as_torch && !is_in_custom_type(*named.schema, field.node);
      return make_leaf(field.form, {field.dtype, field.shape(extents), data}, may_convert, memory);
    });
  }

  nb::object make_leaf(Form form, const Tensor& field, bool may_convert, Memory& memory) const {
    if (tensors_.as_torch && may_convert && form == Form::array && is_numeric(field.dtype)) form = Form::torch;
    if (form != Form::torch || !tensors_.allocate_pinned.is_valid()) return make_value(form, field, memory.block);
    return make_pinned(field, memory.pinned, memory.start, tensors_.allocate_pinned);
  }

  Batch& batch_;
  std::vector<std::shared_ptr<const Assembler::NamedSchema>> schemas_;
  const Tensors& tensors_;
};

}  // namespace

nb::object Assembler::element(Element&& element) {
  const std::shared_ptr<const NamedSchema> schema = named(element.schema);
  return make_node(*schema, 0, [&](uint32_t position) {
    const Tensor field = element.field(position);
    ViewedBlock block(std::move(element.blocks[position]));
    return make_value(element.schema->fields()[position].form, field, block);
  });
}

nb::object Assembler::batch(Batch&& batch, const Tensors& tensors) {
  if (!latest_layout_ || latest_layout_->layout != batch.layout) {
    latest_layout_ = std::make_shared<const NamedLayout>(NamedLayout{batch.layout, name_node(batch.layout->root())});
  }
  const std::shared_ptr<const NamedLayout> layout = latest_layout_;
  std::vector<std::shared_ptr<const NamedSchema>> schemas;
  schemas.reserve(batch.structures.size());
  for (const Batch::Structure& structure : batch.structures) schemas.push_back(named(structure.schema));
  return BatchAssembly(batch, std::move(schemas), tensors).make(layout->root);
}

std::shared_ptr<const Assembler::NamedSchema> Assembler::named(const std::shared_ptr<const Schema>& schema) {
  if (latest_ != nullptr && latest_->schema == schema) return latest_;
  if (const auto found = schemas_.find(schema.get()); found != schemas_.end()) return latest_ = found->second;
  auto named = std::make_shared<NamedSchema>(NamedSchema{schema});
  for (const Node& node : schema->nodes()) named->names.push_back(names_of(node.kind, node.key, node.type_name));
  // Every element may have a schema of its own.
  if (cached_nodes_ > limits::nodes) {
    schemas_.clear();
    cached_nodes_ = 0;
  }
  cached_nodes_ += named->names.size();
  schemas_.emplace(schema.get(), named);
  return latest_ = std::move(named);
}

}  // namespace tensorstash::python
