#include "client/element.h"

#include "codec/fail.h"

namespace tensorstash {

Tensor Element::field(size_t position) const {
  const Field& field = schema->fields().at(position);
  return {field.dtype, field.shape(extents.data()), {blocks[position].get(), field.size_bytes(extents.data())}};
}

Tensor Element::operator[](std::string_view path) const {
  const std::optional<size_t> position = schema->find_field(path);
  if (!position) fail(Code::not_found, "the element has no field {}", quote(path));
  return field(*position);
}

}  // namespace tensorstash
