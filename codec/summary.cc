#include "codec/summary.h"

#include <algorithm>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

bool is_field(const Summary& node) { return node.kind == NodeKind::leaf || node.kind == NodeKind::mixed; }

bool compatible(const Summary& a, const Summary& b) {
  if (a.kind != b.kind || a.type_name != b.type_name) return false;
  if (a.kind == NodeKind::leaf) {
    const bool forms_agree = a.form == b.form || (is_stackable(a.form, a.dtype) && is_stackable(b.form, b.dtype));
    return forms_agree && a.dtype == b.dtype && a.shape.size() == b.shape.size();
  }
  if (a.kind == NodeKind::dict) return true;
  if (a.children.size() != b.children.size()) return false;
  for (size_t i = 0; i < a.children.size(); ++i) {
    if (a.children[i].key != b.children[i].key) return false;
  }
  return true;
}

Summary parse_node(ByteReader& in, size_t depth) {
  if (depth > limits::nesting) fail(Code::data_loss, "a summary nests too deep");
  Summary node;
  node.kind = static_cast<NodeKind>(in.varint(static_cast<uint8_t>(NodeKind::mixed), "a node's kind"));
  node.key.text = text_of(in.sized());
  node.key.integer = in.varint(1, "a key's kind") != 0;
  node.elements = in.varint();
  if (!is_field(node)) {
    node.type_name = text_of(in.sized());
    for (uint64_t left = in.varint(); left > 0; --left) node.add_child(parse_node(in, depth + 1));
    return node;
  }
  node.form = static_cast<Form>(in.varint(static_cast<uint8_t>(Form::string_array), "a leaf's form"));
  node.dtype = static_cast<DType>(in.varint(dtype_traits.size() - 1, "a dtype"));
  node.shape.resize(in.varint(limits::rank, "a rank"));
  for (int64_t& dimension : node.shape) {
    dimension = static_cast<int64_t>(in.varint(uint64_t{1} << 63, "a dimension") - 1);
  }
  node.raw_bytes = in.varint();
  node.stored_bytes = in.varint();
  for (uint64_t left = in.varint(); left > 0; --left) node.filters.emplace(text_of(in.sized()));
  return node;
}

}  // namespace

uint64_t Summary::total_raw_bytes() const {
  uint64_t total = raw_bytes;
  for (const Summary& child : children) total += child.total_raw_bytes();
  return total;
}

void Summary::merge(const Summary& other) {
  if (other.empty()) return;
  if (empty()) {
    *this = other;
    return;
  }
  elements += other.elements;
  if (!compatible(*this, other)) become_mixed();
  if (is_field(*this)) {
    absorb_sizes(other);
    if (kind == NodeKind::mixed) return;
    if (form != other.form) form = Form::array;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] != other.shape[i]) shape[i] = varies;
    }
    return;
  }
  for (const Summary& child : other.children) {
    const size_t position = find_child(child.key);
    if (position < children.size()) {
      descendants_ -= children[position].descendants_;
      children[position].merge(child);
      descendants_ += children[position].descendants_;
    } else {
      add_child(child);
    }
  }
  while (descendants_ > limits::nodes) shed_nodes();
}

void Summary::add_child(Summary child) {
  positions_.emplace(std::pair(child.key.text, child.key.integer), children.size());
  descendants_ += 1 + child.descendants_;
  children.push_back(std::move(child));
}

size_t Summary::find_child(const Key& child_key) const {
  const auto found = positions_.find({child_key.text, child_key.integer});
  return found == positions_.end() ? children.size() : found->second;
}

/// Looks for the dict whose keys keep changing, so that the fields around it stay as they are.
void Summary::shed_nodes() {
  Summary& largest = *std::ranges::max_element(children, {}, &Summary::descendants_);
  if (largest.descendants_ <= children.size()) return become_mixed();
  descendants_ -= largest.descendants_;
  largest.shed_nodes();
  descendants_ += largest.descendants_;
}

void Summary::become_mixed() {
  for (const Summary& child : children) absorb_sizes(child);
  kind = NodeKind::mixed;
  dtype = DType::none;
  type_name.clear();
  shape.clear();
  children.clear();
  positions_.clear();
  descendants_ = 0;
}

void Summary::absorb_sizes(const Summary& other) {
  raw_bytes += other.raw_bytes;
  stored_bytes += other.stored_bytes;
  filters.insert(other.filters.begin(), other.filters.end());
  for (const Summary& child : other.children) absorb_sizes(child);
}

void Summary::for_each_field(const std::function<void(const std::string&, const Summary&)>& visit,
                             const std::string& path) const {
  if (is_field(*this) && !empty()) visit(path, *this);
  for (const Summary& child : children) {
    child.for_each_field(visit, kind == NodeKind::custom ? path : join_path(path, child.key.text));
  }
}

void Summary::serialize(Buffer& out) const {
  out.put_fixed(kind);
  out.put_sized(bytes_of(key.text));
  out.put_varint(key.integer ? 1 : 0);
  out.put_varint(elements);
  if (!is_field(*this)) {
    out.put_sized(bytes_of(type_name));
    out.put_varint(children.size());
    for (const Summary& child : children) child.serialize(out);
    return;
  }
  out.put_fixed(form);
  out.put_fixed(dtype);
  out.put_varint(shape.size());
  for (const int64_t dimension : shape) out.put_varint(static_cast<uint64_t>(dimension) + 1);
  out.put_varint(raw_bytes);
  out.put_varint(stored_bytes);
  out.put_varint(filters.size());
  for (const std::string& filter : filters) out.put_sized(bytes_of(filter));
}

Summary Summary::parse(Bytes bytes) {
  if (bytes.empty()) return {};
  ByteReader in(bytes);
  Summary root = parse_node(in, 0);
  in.expect_end("the summary");
  return root;
}

}  // namespace tensorstash
