#include "client/python/flat_elements.h"

#include <unordered_map>

namespace tensorstash::python {

FlatElements::FlatElements(nb::handle elements) {
  for (const nb::handle element : elements) {
    flattener_.add_value(element);
    flattener_.end_element();
  }
  flattener_.lay_out();
  std::unordered_map<std::string_view, std::shared_ptr<const Schema>> parsed;
  for (size_t i = 0; i < flattener_.size(); ++i) {
    std::shared_ptr<const Schema>& schema = parsed[text_of(flattener_.schema(i))];
    if (!schema) schema = std::make_shared<const Schema>(flattener_.schema(i));
    schemas_.push_back(schema);
    first_extents_.push_back(extents_.size());
    for (const Tensor& field : fields(i)) {
      extents_.insert(extents_.end(), field.shape.begin(), field.shape.end());
      extents_.push_back(field.data.size());
    }
  }
}

}  // namespace tensorstash::python
