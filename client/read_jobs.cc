#include "client/read_jobs.h"

#include "client/collate.h"
#include "codec/fail.h"

namespace tensorstash {
namespace {

/// An empty batch whose layout is left to its rows takes it from the first element.
Wanted with_a_row(Wanted wanted, const BatchLayout& layout) {
  static constexpr uint64_t first = 0;
  if (wanted.indices.empty() && !layout.settled() && wanted.size() > 0) wanted.indices = {&first, 1};
  return wanted;
}

}  // namespace

void ElementsJob::allocate() {
  result.reserve(size());
  for (size_t i = 0; i < size(); ++i) {
    const Row found = row(i);
    const Element& element = result.emplace_back(Element::allocate(found.schema, found.extents));
    const std::span<uint8_t*> targets = targets_of(i);
    for (size_t position = 0; position < targets.size(); ++position) targets[position] = element.blocks[position].get();
  }
}

BatchJob::BatchJob(const Wanted& wanted, std::shared_ptr<const BatchLayout> layout)
    : ReadJob(with_a_row(wanted, *layout)), layout_(std::move(layout)), empty_(wanted.indices.empty()) {}

void BatchJob::allocate() {
  result.rows.reserve(size());
  if (size() > 0) result.extents.reserve(size() * row(0).schema->extent_count());
  for (size_t i = 0; i < size(); ++i) {
    const Row found = row(i);
    result.add_row(found.index, found.schema, found.extents);
  }
  lay_out(result, layout_);
  if (empty_) return result.drop_rows();
  const bool pads = !layout_->options().pad.empty();
  for (size_t i = 0; i < size(); ++i) {
    const std::span<uint8_t*> targets = targets_of(i);
    for (size_t position = 0; position < targets.size(); ++position) {
      if (std::optional<Placement> placement = pads ? padded_placement(result, i, position) : std::nullopt) {
        send_through(i, position, std::move(*placement));
      } else {
        targets[position] = result.field_data[result.rows[i].first_field + position];
      }
    }
  }
}

SliceJob::SliceJob(const Wanted& wanted, std::string_view path, std::span<const Slice> slices)
    : ReadJob(wanted), path_(path), selection_{std::vector{path_}, {slices.begin(), slices.end()}} {}

void SliceJob::allocate() {
  const Row found = row(0);
  const size_t position = FieldFinder(path_).position_in(found.schema, found.index);
  const Field& field = found.schema->fields()[position];
  const Shape shape = field.shape(found.extents);
  if (!is_stackable(field.form, field.dtype)) {
    fail(Code::invalid_argument, "field {} holds no numbers, so it cannot be sliced", quote(path_));
  }
  if (!Window::fits(selection_.slices, shape.size())) {
    fail(Code::invalid_argument, "field {} has shape {}; it takes at most one slice for each axis, with no step of 0",
         quote(path_), describe(shape));
  }
  Window window(shape, item_bytes(field.dtype), selection_.slices);
  result = Element::of_array(field.form == Form::torch ? Form::torch : Form::array, field.dtype, window.shape());
  send_through(0, position, {std::move(window), result.blocks[0].get()});
}

void DocumentsJob::allocate() {
  for (size_t i = 0; i < size(); ++i) {
    const Row found = row(i);
    out_->add(*found.schema, found.extents, finder_.position_in(found.schema, found.index));
  }
}

}  // namespace tensorstash
