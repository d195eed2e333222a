#include "client/collate.h"

#include <algorithm>

#include "codec/fail.h"
#include "system/process.h"

namespace tensorstash {
namespace {

/// Keeps every array in a ragged column aligned for any dtype.
constexpr uint64_t row_alignment = 16;
constexpr uint32_t none = BatchLayout::none;

Summary summary_of_rows(const Batch& batch) {
  std::vector<std::vector<uint64_t>> common(batch.structures.size());
  for (const Batch::Row& row : batch.rows) {
    const uint64_t* const extents = batch.extents_of(row);
    std::vector<uint64_t>& shared = common[row.structure];
    if (shared.empty()) shared.assign(extents, extents + batch.schema_of(row).extent_count());
    for (size_t i = 0; i < shared.size(); ++i) {
      if (shared[i] != extents[i]) shared[i] = static_cast<uint64_t>(Summary::varies);
    }
  }
  Summary summary;
  for (size_t i = 0; i < common.size(); ++i) summary.merge(summary_of(*batch.structures[i].schema, common[i].data()));
  return summary;
}

const Node* node_in(const Batch& batch, const Batch::Row& row, size_t column) {
  const uint32_t node = batch.structures[row.structure].binding.node_of_column[column];
  return node == none ? nullptr : &batch.schema_of(row).nodes()[node];
}

std::string describe_cell(const Batch& batch, const Batch::Row& row, size_t column) {
  const Node* node = node_in(batch, row, column);
  if (node == nullptr) return "absent";
  const std::string name = node->type_name.empty() ? "" : quote(node->type_name) + " of ";
  if (node->kind == NodeKind::custom) ++node;
  if (node->kind != NodeKind::leaf) {
    const char* const kind = node->kind == NodeKind::dict ? "dict" : node->kind == NodeKind::list ? "list" : "tuple";
    return fmt::format("{}a {} of {}", name, kind, node->children);
  }
  const Field& field = batch.schema_of(row).fields()[node->first_field];
  return fmt::format("{}{}{}", name, name_of(field.dtype),
                     field.rank > 0 ? describe(field.shape(batch.extents_of(row))) : "");
}

/// Rows may disagree on a column only if it holds nothing to stack.
void check_disagreement(const Batch& batch, size_t column) {
  const auto holds_numbers = [&](const Batch::Row& row) {
    const Node* const node = node_in(batch, row, column);
    if (node == nullptr) return false;
    const auto fields = batch.schema_of(row).fields().begin();
    return std::any_of(fields + node->first_field, fields + node->end_field, [&](const Field& field) {
      const bool is_empty_list = field.form == Form::list && field.size_bytes(batch.extents_of(row)) == 0;
      return is_stackable(field.form, field.dtype) && !is_empty_list;
    });
  };
  if (std::ranges::none_of(batch.rows, holds_numbers)) return;
  const std::string first = describe_cell(batch, batch.rows[0], column);
  const auto other = std::find_if(batch.rows.begin() + 1, batch.rows.end() - 1,
                                  [&](const Batch::Row& row) { return describe_cell(batch, row, column) != first; });
  fail(Code::invalid_argument,
       "field {} cannot be stacked: it is {} in element {}, but {} in element {}; name it in ragged= to get a list, or "
       "in pad= to pad it",
       quote(batch.layout->columns()[column].path), first, batch.rows[0].index, describe_cell(batch, *other, column),
       other->index);
}

/// Empty where a row lacks the field, which has at least one axis.
Shape padded_field_shape(const Batch& batch, const Batch::Row& row, size_t column) {
  const Node* const node = node_in(batch, row, column);
  return node == nullptr ? Shape() : batch.schema_of(row).fields()[node->first_field].shape(batch.extents_of(row));
}

void grow_to_fit(Batch& batch, size_t column) {
  const BatchLayout::Column& plan = batch.layout->columns()[column];
  const std::span shape = std::span(batch.columns[column].shape).subspan(1);
  for (const Batch::Row& row : batch.rows) {
    const Shape own = padded_field_shape(batch, row, column);
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis] > plan.padding->most[axis]) {
        fail(Code::invalid_argument, "field {} of element {} has shape {}, and cannot be padded to {} on axis {}",
             quote(plan.path), row.index, describe(own), plan.padding->most[axis], axis);
      }
      shape[axis] = std::max(shape[axis], own[axis]);
    }
  }
  check_element_bytes(checked_size(shape, item_bytes(plan.dtype)));
  static const uint64_t memory_bytes = usable_memory_bytes();
  if (const uint64_t size = checked_size(batch.columns[column].shape, item_bytes(plan.dtype)); size > memory_bytes) {
    fail(Code::resource_exhausted, "padded, field {} would take {} bytes, more than all memory", quote(plan.path),
         size);
  }
}

bool is_set_apart(Shape own, const Batch::Column& column) {
  return !std::ranges::equal(own.subspan(1), Shape(column.shape).subspan(2)) && std::ranges::count(own, 0) == 0;
}

void write_padding(Batch& batch, size_t column) {
  const BatchLayout::Padded& padding = *batch.layout->columns()[column].padding;
  const uint64_t row_bytes = batch.columns[column].size_bytes / batch.size();
  for (size_t i = 0; i < batch.size(); ++i) {
    const Batch::Row& row = batch.rows[i];
    const MutableBytes out(batch.columns[column].block.get() + i * row_bytes, row_bytes);
    const Node* const node = node_in(batch, row, column);
    if (node == nullptr) {
      padding.filler.fill(out);
    } else if (!is_set_apart(padded_field_shape(batch, row, column), batch.columns[column])) {
      padding.filler.fill(
          out.subspan(batch.schema_of(row).fields()[node->first_field].size_bytes(batch.extents_of(row))));
    }
    if (padding.lengths_column == none) continue;
    const uint64_t length = node == nullptr ? 0 : padded_field_shape(batch, row, column)[padding.axis];
    store(length, batch.columns[padding.lengths_column].block.get() + i * sizeof length);
  }
}

/// Calls `visit(row number, field, position, column)` for each field that the layout takes.
template <typename Visit>
void for_each_selected(const Batch& batch, const Visit& visit) {
  for (size_t row = 0; row < batch.size(); ++row) {
    const auto& [schema, binding] = batch.structures[batch.rows[row].structure];
    for (size_t position = 0; position < binding.column_of_field.size(); ++position) {
      const uint32_t column = binding.column_of_field[position];
      if (column != none) visit(row, schema->fields()[position], position, column);
    }
  }
}

uint64_t aligned(uint64_t size) { return size + (0 - size) % row_alignment; }

void size_columns(Batch& batch) {
  const std::vector<BatchLayout::Column>& plans = batch.layout->columns();
  batch.columns.resize(plans.size());
  for_each_selected(batch, [&](size_t row, const Field& field, size_t /*position*/, uint32_t column) {
    const BatchLayout::Column& plan = plans[column];
    const uint64_t* const extents = batch.extents_of(batch.rows[row]);
    if (!plan.stacked) {
      uint64_t& size = batch.columns[column].size_bytes;
      size = checked_sum(size, aligned(field.size_bytes(extents)));
    } else if (!plan.padding && !std::ranges::equal(field.shape(extents), plan.row_shape)) {
      fail(Code::data_loss, "element {} is damaged: field {} has shape {}, but the manifest says {}",
           batch.rows[row].index, quote(plan.path), describe(field.shape(extents)), describe(plan.row_shape));
    }
  });
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].disagrees) check_disagreement(batch, i);
    if (!plans[i].stacked) continue;
    Batch::Column& column = batch.columns[i];
    column.shape.assign(plans[i].row_shape.size() + 1, batch.size());
    std::ranges::copy(plans[i].row_shape, column.shape.begin() + 1);
    if (plans[i].padding) grow_to_fit(batch, i);
    column.size_bytes = checked_size(column.shape, item_bytes(plans[i].dtype));
  }
}

}  // namespace

Summary summary_of(const Schema& schema, const uint64_t* extents, uint32_t node) {
  const Node& found = schema.nodes()[node];
  Summary summary;
  summary.kind = found.kind;
  summary.key = found.key;
  summary.type_name = found.type_name;
  summary.elements = 1;
  if (found.kind == NodeKind::leaf) {
    const Field& field = schema.fields()[found.first_field];
    summary.form = field.form;
    summary.dtype = field.dtype;
    summary.shape.assign(field.shape(extents).begin(), field.shape(extents).end());
  }
  for (uint32_t child = node + 1; child < found.end; child = schema.nodes()[child].end) {
    summary.add_child(summary_of(schema, extents, child));
  }
  return summary;
}

void lay_out(Batch& batch, std::shared_ptr<const BatchLayout> layout) {
  if (!layout->settled()) {
    layout = std::make_shared<const BatchLayout>(summary_of_rows(batch), layout->options(), BatchLayout::Of::one_batch);
  }
  batch.layout = std::move(layout);
  for (auto& [schema, binding] : batch.structures) binding = batch.layout->bind(*schema);
  size_columns(batch);

  struct Cursor {
    uint8_t* next;
    uint64_t row_bytes;
  };
  const std::vector<BatchLayout::Column>& plans = batch.layout->columns();
  const auto& allocate = batch.layout->options().allocate;
  std::vector<Cursor> cursors(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    Batch::Column& column = batch.columns[i];
    const bool custom = allocate && is_numeric(plans[i].dtype);
    column.block = custom ? allocate(column.size_bytes) : allocate_block(column.size_bytes);
    cursors[i] = {column.block.get(), column.size_bytes / std::max<size_t>(batch.size(), 1)};
  }
  batch.field_data.assign(batch.field_count(), nullptr);
  for_each_selected(batch, [&](size_t row, const Field& field, size_t position, uint32_t column) {
    auto& [next, row_bytes] = cursors[column];
    batch.field_data[batch.rows[row].first_field + position] =
        plans[column].stacked
            ? next + row * row_bytes
            : std::exchange(next, next + aligned(field.size_bytes(batch.extents_of(batch.rows[row]))));
  });
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].padding && batch.size() > 0) write_padding(batch, i);
  }
}

std::optional<Placement> padded_placement(const Batch& batch, size_t row, size_t position) {
  const auto& [schema, binding] = batch.structures[batch.rows[row].structure];
  const uint32_t column = binding.column_of_field[position];
  if (column == none || !batch.layout->columns()[column].padding) return std::nullopt;
  const Field& field = schema->fields()[position];
  const Shape own = field.shape(batch.extents_of(batch.rows[row]));
  const Batch::Column& padded = batch.columns[column];
  if (!is_set_apart(own, padded)) return std::nullopt;
  return Placement{Window(own, item_bytes(field.dtype), {}, Shape(padded.shape).subspan(1)),
                   batch.field_data[batch.rows[row].first_field + position],
                   &batch.layout->columns()[column].padding->filler, padded.size_bytes / batch.size()};
}

void copy_row(Batch& batch, size_t row, std::span<const Tensor> fields) {
  for (size_t position = 0; position < fields.size(); ++position) {
    uint8_t* const target = batch.field_data[batch.rows[row].first_field + position];
    const Bytes data = fields[position].data;
    if (target == nullptr || data.empty()) continue;
    if (const std::optional<Placement> placement = padded_placement(batch, row, position)) {
      placement->copy(0, data);
    } else {
      std::memcpy(target, data.data(), data.size());
    }
  }
}

}  // namespace tensorstash
