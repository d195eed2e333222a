#include <algorithm>

#include "client/formats/tensorflow.h"
#include "codec/fail.h"

namespace tensorstash::formats {
namespace {

/// A NumPy "S" or "U" array, as an array of strings that lies in `storage`.
Tensor without_width(const Tensor& fixed, Buffer& storage) {
  const Shape shape = fixed.shape.first(fixed.shape.size() - 1);
  storage.resize(tf::fixed_bytes(DType::bytes, shape));
  for (uint64_t i = 0, count = checked_size(shape, 1); i < count; ++i) {
    const std::string string = fixed_string_at(fixed, i);
    if (!shape.empty()) store(static_cast<uint32_t>(string.size()), storage.data() + i * sizeof(uint32_t));
    storage.put(bytes_of(string));
  }
  return {DType::bytes, shape, storage.bytes()};
}

}  // namespace

Form form_of_component(const tf::Value& value) {
  return is_string(value.dtype) && value.shape.empty() ? Form::builtin : Form::array;
}

Flattened::Flattened(const Element& element) { add(element, 0); }

void Flattened::add(const Element& element, uint32_t node) {
  const std::vector<Node>& nodes = element.schema->nodes();
  const Node& self = nodes[node];
  if (self.kind == NodeKind::custom) {
    fail(Code::invalid_argument, "{} is a {}, which TensorFlow has no type for; convert it to an array with map",
         describe_field(*element.schema, node), quote(self.type_name));
  }
  // A stored name is "module:Outer.Name".
  spec_.push_back({.kind = self.kind,
                   .type_name = self.type_name.substr(self.type_name.find_last_of(":.") + 1),
                   .children = self.children});
  sources_.push_back(node);
  if (node != 0 && has_keys(nodes[self.parent].kind)) spec_.back().key = self.key.text;
  if (self.kind == NodeKind::leaf) return add_leaf(element, node);

  std::vector<uint32_t> children;
  for (uint32_t child = node + 1; child < self.end; child = nodes[child].end) children.push_back(child);
  if (self.kind == NodeKind::dict) {
    std::ranges::stable_sort(children, [&](uint32_t a, uint32_t b) {
      const Key& x = nodes[a].key;
      const Key& y = nodes[b].key;
      if (x.integer != y.integer) return x.integer;
      return x.integer ? std::strtoll(x.text.c_str(), nullptr, 10) < std::strtoll(y.text.c_str(), nullptr, 10)
                       : x.text < y.text;
    });
  }
  for (const uint32_t child : children) add(element, child);
}

void Flattened::add_leaf(const Element& element, uint32_t node) {
  const size_t position = element.schema->nodes()[node].first_field;
  const Form form = element.schema->fields()[position].form;
  Tensor tensor = element.field(position);
  if (tensor.dtype == DType::none) return;
  if (form == Form::fixed_text || form == Form::fixed_bytes) tensor = without_width(tensor, converted_.emplace_back());
  const tf::Type* const type = tf::find_type(tensor.dtype);
  if (type == nullptr || form == Form::big_integer) {
    fail(Code::invalid_argument, "{} is {}, which TensorFlow has no type for", describe_field(*element.schema, node),
         type == nullptr ? name_of(tensor.dtype) : "an integer beyond int64");
  }
  spec_.back().dtype = tensor.dtype = type->dtype;
  spec_.back().shape.emplace(tensor.shape.begin(), tensor.shape.end());
  components_.push_back(tensor);
}

}  // namespace tensorstash::formats
