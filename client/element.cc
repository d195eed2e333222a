#include "client/element.h"

#include "codec/fail.h"

namespace tensorstash {

Element Element::allocate(std::shared_ptr<const Schema> schema, const uint64_t* extents) {
  Element element{.extents{extents, extents + schema->extent_count()}};
  element.blocks.reserve(schema->fields().size());
  for (const Field& field : schema->fields()) element.blocks.push_back(allocate_block(field.size_bytes(extents)));
  element.schema = std::move(schema);
  return element;
}

Element Element::of_array(Form form, DType dtype, Shape shape) {
  std::vector<uint64_t> extents(shape.begin(), shape.end());
  extents.push_back(checked_size(shape, item_bytes(dtype)));
  check_element_bytes(extents.back());
  SchemaBuilder builder;
  builder.leaf(form, dtype, shape.size());
  return allocate(std::make_shared<const Schema>(builder.serialized()), extents.data());
}

Tensor Element::field(size_t position) const {
  const Field& field = schema->fields().at(position);
  return {field.dtype, field.shape(extents.data()), {blocks[position].get(), field.size_bytes(extents.data())}};
}

std::vector<Tensor> Element::fields() const {
  std::vector<Tensor> all;
  all.reserve(blocks.size());
  for (size_t position = 0; position < blocks.size(); ++position) all.push_back(field(position));
  return all;
}

Tensor Element::operator[](std::string_view path) const {
  const std::optional<size_t> position = schema->find_field(path);
  if (!position) fail(Code::not_found, "the element has no field {}", quote(path));
  return field(*position);
}

}  // namespace tensorstash
