#include "client/python/flat_elements.h"

#include <unordered_map>

namespace tensorstash::python {

FlatElements::FlatElements(nb::handle elements) {
  for (const nb::handle element : elements) {
    flattener_.add_value(element);
    flattener_.end_element();
  }
  flattener_.lay_out();
  // The next elements mostly have this schema too, and what is derived from one is kept by its address.
  thread_local std::shared_ptr<const Schema> latest;
  std::unordered_map<std::string_view, std::shared_ptr<const Schema>> parsed;
  for (size_t i = 0; i < flattener_.size(); ++i) {
    const std::string_view serialized = text_of(flattener_.schema(i));
    if (!latest || text_of(latest->serialized()) != serialized) {
      std::shared_ptr<const Schema>& known = parsed[serialized];
      if (!known) known = std::make_shared<const Schema>(flattener_.schema(i));
      latest = known;
    }
    schemas_.push_back(latest);
    first_extents_.push_back(extents_.size());
    for (const Tensor& field : fields(i)) {
      extents_.insert(extents_.end(), field.shape.begin(), field.shape.end());
      extents_.push_back(field.data.size());
    }
  }
}

Element FlatElements::copy_of(size_t element) const {
  Element copy = Element::allocate(schema(element), extents(element));
  for (size_t i = 0; i < copy.blocks.size(); ++i) copy_bytes(fields(element)[i].data, copy.blocks[i].get());
  return copy;
}

}  // namespace tensorstash::python
