#include "client/packing.h"

#include <algorithm>
#include <numeric>

#include "codec/fail.h"
#include "codec/summary.h"

namespace tensorstash {

void Documents::add(const Schema& schema, const uint64_t* extents, size_t position) {
  const Field& field = schema.fields()[position];
  const Shape shape = field.shape(extents);
  const auto refuse = [&](const std::string& reason) {
    fail(Code::invalid_argument, "cannot pack field {}: in element {} it is {}{}, {}", quote(schema.path(field.node)),
         lengths.size(), name_of(field.dtype), describe(shape), reason);
  };
  if (!is_stackable(field.form, field.dtype) || shape.empty()) refuse("not an array or a list of numbers");
  // An empty list has no dtype of its own.
  if (shape[0] > 0 && dtype == DType::none) {
    form = field.form == Form::torch ? Form::torch : Form::array;
    dtype = field.dtype;
    item_shape.assign(shape.begin() + 1, shape.end());
  } else if (shape[0] > 0 && (field.dtype != dtype || !std::ranges::equal(shape.subspan(1), item_shape))) {
    refuse(fmt::format("but the items before it are {}{}", name_of(dtype), describe(item_shape)));
  }
  lengths.push_back(shape[0]);
}

size_t FieldFinder::position_in(const std::shared_ptr<const Schema>& schema, uint64_t index) {
  if (schema == latest_) return position_;
  const std::optional<size_t> position = schema->find_field(path_);
  if (!position) fail(Code::not_found, "element {} has no field {}; info() lists the fields", index, quote(path_));
  latest_ = schema;
  return position_ = *position;
}

Packing::Packing(Documents documents, PackOptions options)
    : options_(std::move(options)),
      selection_{std::vector{options_.field}},
      kind_(std::move(documents)),
      starts_(std::exchange(kind_.lengths, {})) {
  if (options_.length == 0) fail(Code::invalid_argument, "the length of a packed row must be at least 1");
  if (kind_.dtype == DType::none) kind_.dtype = DType::int64;
  uint64_t total = 0;
  for (uint64_t& start : starts_) {
    total = checked_sum(std::exchange(start, total), checked_sum(total, options_.separator ? 1 : 0));
  }
  starts_.push_back(total);
  item_bytes_ = checked_size(kind_.item_shape, item_bytes(kind_.dtype));
  if (options_.separator) separator_ = Filler(*options_.separator, kind_.dtype, "the separator");
  describe_rows();
}

void Packing::describe_rows() {
  SchemaBuilder builder;
  const auto add_field = [&](DType dtype, Shape item_shape) {
    builder.leaf(kind_.form, dtype, item_shape.size() + 1);
    extents_.push_back(options_.length);
    extents_.insert(extents_.end(), item_shape.begin(), item_shape.end());
    extents_.push_back(checked_product(options_.length, checked_size(item_shape, item_bytes(dtype))));
  };
  std::vector<std::string_view> keys;
  for (std::string_view rest = options_.field; !rest.empty();) {
    keys.push_back(rest.substr(0, rest.find('/')));
    rest.remove_prefix(std::min(rest.size(), keys.back().size() + 1));
  }
  std::vector<std::string_view> added{options_.boundaries, options_.positions};
  std::erase(added, "");
  if (!added.empty() && keys.empty()) {
    fail(Code::invalid_argument, "boundaries and positions need elements that have named fields");
  }
  if (!added.empty() && (std::ranges::count(added, keys[0]) > 0 || options_.boundaries == options_.positions)) {
    fail(Code::invalid_argument, "the packed field, the boundaries and the positions need different names");
  }
  for (size_t depth = 0; depth < keys.size(); ++depth) {
    builder.open(NodeKind::dict, 1 + (depth == 0 ? added.size() : 0));
    builder.key(keys[depth]);
  }
  add_field(kind_.dtype, kind_.item_shape);
  for (const std::string_view key : added) {
    builder.key(key);
    add_field(DType::int64, {});
  }
  schema_ = std::make_shared<const Schema>(builder.serialized());
  schema_->check_extents(extents_.data(), Code::invalid_argument);
}

uint64_t Packing::length_of(uint64_t document) const {
  return starts_[document + 1] - starts_[document] - (options_.separator ? 1 : 0);
}

Documents Packing::documents() const {
  Documents documents = kind_;
  documents.lengths.resize(document_count());
  for (uint64_t i = 0; i < document_count(); ++i) documents.lengths[i] = length_of(i);
  return documents;
}

template <typename Visit>
void Packing::for_each_document(uint64_t row, const Visit& visit) const {
  const uint64_t low = row * options_.length;
  const uint64_t high = low + options_.length;
  auto document = static_cast<uint64_t>(std::ranges::upper_bound(starts_, low) - starts_.begin() - 1);
  for (; starts_[document] < high; ++document) {
    if (starts_[document] == starts_[document + 1]) continue;
    const uint64_t start = std::max(starts_[document], low);
    const uint64_t end = starts_[document] + length_of(document);
    visit(Run{document, start - starts_[document], std::min(end, high) - start, start - low},
          options_.separator && end < high);
  }
}

void Packing::add_runs(uint64_t row, std::vector<Run>& out) const {
  for_each_document(row, [&](const Run& run, bool /*separated*/) {
    if (run.count > 0) out.push_back(run);
  });
}

std::optional<Window> Packing::window_of(const Run& run, DType dtype, Shape shape) const {
  if (dtype != kind_.dtype || shape.empty() || shape[0] != length_of(run.document) ||
      !std::ranges::equal(shape.subspan(1), kind_.item_shape)) {
    fail(Code::invalid_argument, "field {} of element {} is now {}{}, but had {} items of {} when it was packed",
         quote(options_.field), run.document, name_of(dtype), describe(shape), length_of(run.document),
         name_of(kind_.dtype));
  }
  if (run.count == shape[0]) return std::nullopt;
  const Slice slice{0, static_cast<int64_t>(run.first), static_cast<int64_t>(run.first + run.count)};
  return Window(shape, item_bytes(dtype), {&slice, 1});
}

void Packing::write_the_rest(uint64_t row, uint8_t* const* field_data) const {
  if (!options_.separator && schema_->fields().size() == 1) return;
  uint8_t* const items = *field_data++;
  auto* const boundaries = reinterpret_cast<int64_t*>(options_.boundaries.empty() ? nullptr : *field_data++);
  auto* const positions = reinterpret_cast<int64_t*>(options_.positions.empty() ? nullptr : *field_data);
  int64_t number = 0;
  for_each_document(row, [&](const Run& run, bool separated) {
    if (separated && items != nullptr) separator_.fill({items + (run.at + run.count) * item_bytes_, item_bytes_});
    const uint64_t end = run.at + run.count + (separated ? 1 : 0);
    if (boundaries != nullptr) std::fill(boundaries + run.at, boundaries + end, number++);
    if (positions != nullptr) std::iota(positions + run.at, positions + end, int64_t{0});
  });
}

}  // namespace tensorstash
