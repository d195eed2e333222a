#include "client/read_job.h"

#include <stdexcept>

#include "codec/fail.h"
#include "codec/limits.h"
#include "system/mapping.h"
#include "system/process.h"

namespace tensorstash {
namespace {

/// A piece is some tens of microseconds of decoding, counted in raw bytes, with a fixed charge for each chunk.
constexpr size_t piece_cost = 384 * limits::KiB;
constexpr size_t chunk_cost = 512;
constexpr size_t spares_max = 32;
constexpr size_t spare_records_max = 4096;
/// Keeps every array in a ragged column aligned for any dtype.
constexpr uint64_t row_alignment = 16;

void check_fits_column(const BatchLayout::Column& column, Shape shape, uint64_t index) {
  if (std::equal(shape.begin(), shape.end(), column.row_shape.begin(), column.row_shape.end())) return;
  fail(Code::data_loss, "element {} is damaged: field {} has shape {}, but the manifest says {}", index,
       quote(column.path), describe(shape), describe(column.row_shape));
}

}  // namespace

/// Recycled, since a read of one small element would otherwise spend most of its time allocating.
struct ReadJob::Workspace {
  std::vector<uint64_t> indices;
  RecordSet records;
  std::vector<uint8_t*> field_data;
  /// Positions in the list of chunks: where each piece starts, then where the last one ends.
  std::vector<size_t> bounds;
};

struct ReadJob::Spares {
  std::mutex mutex;
  std::vector<std::unique_ptr<Workspace>> workspaces;
};

ReadJob::ReadJob(std::shared_ptr<Source> source, std::span<const uint64_t> indices) : source_(std::move(source)) {
  const DatasetInfo& info = source_->info();
  for (const uint64_t index : indices) {
    if (index < info.length) continue;
    throw std::out_of_range(
        fmt::format("index {} is past the end of {}, which has {} elements", index, quote(info.name), info.length));
  }
  auto& spares = process_wide<Spares>();
  if (const std::lock_guard lock(spares.mutex); !spares.workspaces.empty()) {
    workspace_ = std::move(spares.workspaces.back());
    spares.workspaces.pop_back();
  }
  if (!workspace_) workspace_ = std::make_unique<Workspace>();
  workspace_->indices.assign(indices.begin(), indices.end());
}

ReadJob::~ReadJob() {
  if (workspace_->indices.size() > spare_records_max) return;
  workspace_->records.reset();
  auto& spares = process_wide<Spares>();
  const std::lock_guard lock(spares.mutex);
  if (spares.workspaces.size() < spares_max) spares.workspaces.push_back(std::move(workspace_));
}

std::span<const uint64_t> ReadJob::indices() const { return workspace_->indices; }

const Selection& ReadJob::selection() const {
  static const Selection everything;
  return everything;
}

size_t ReadJob::prepare() {
  auto& [indices, records, field_data, bounds] = *workspace_;
  {
    const MappedReads guard;
    source_->fetch(indices, selection(), records);
  }
  field_data.assign(records.field_count(), nullptr);
  allocate(records, field_data);

  bounds.assign(1, 0);
  size_t cost = 0;
  for (size_t i = 0; i < records.chunks().size(); ++i) {
    cost += records.chunks()[i].span.size_bytes + chunk_cost;
    if (cost < piece_cost && i + 1 < records.chunks().size()) continue;
    bounds.push_back(i + 1);
    cost = 0;
  }
  return bounds.size() - 1;
}

void ReadJob::do_piece(size_t piece) {
  const auto& [indices, records, field_data, bounds] = *workspace_;
  const MappedReads guard;
  for (size_t i = bounds[piece]; i < bounds[piece + 1]; ++i) records.decode(records.chunks()[i], field_data.data());
}

void ElementsJob::allocate(const RecordSet& records, std::vector<uint8_t*>& field_data) {
  result.reserve(records.records().size());
  for (const RecordSet::Record& record : records.records()) {
    const std::shared_ptr<const Schema>& schema = records.schemas()[record.schema];
    const uint64_t* extents = records.extents().data() + record.first_extent;
    Element& element = result.emplace_back(Element{schema, {extents, extents + schema->extent_count()}, {}});
    element.blocks.reserve(schema->fields().size());
    for (const Field& field : schema->fields()) {
      Block block = allocate_block(field.size_bytes(extents));
      field_data[record.first_field + element.blocks.size()] = block.get();
      element.blocks.push_back(std::move(block));
    }
  }
}

BatchJob::BatchJob(std::shared_ptr<Source> source, std::span<const uint64_t> indices,
                   std::shared_ptr<const BatchLayout> layout)
    : ReadJob(std::move(source), indices) {
  result.layout = std::move(layout);
}

void BatchJob::allocate(const RecordSet& records, std::vector<uint8_t*>& field_data) {
  const std::vector<BatchLayout::Column>& layouts = result.layout->columns();
  for (const auto& schema : records.schemas()) result.structures.push_back({schema, result.layout->bind(*schema)});
  result.extents = records.extents();
  result.rows.reserve(records.records().size());
  for (const RecordSet::Record& record : records.records()) {
    result.rows.push_back({record.index, record.schema, record.first_extent, record.first_field});
  }

  // Each column's `size_bytes` runs over its rows twice: to size the column, then to place them in it.
  const auto for_each_selected = [&](auto visit) {
    for (const Batch::Row& row : result.rows) {
      const auto& [schema, binding] = result.structures[row.structure];
      for (size_t position = 0; position < binding.column_of_field.size(); ++position) {
        const uint32_t column = binding.column_of_field[position];
        if (column == BatchLayout::none) continue;
        const Field& field = schema->fields()[position];
        visit(row, field, position, column);
        const uint64_t size = field.size_bytes(result.extents.data() + row.first_extent);
        const uint64_t padding = layouts[column].stacked ? 0 : (0 - size) % row_alignment;
        result.columns[column].size_bytes = checked_sum(result.columns[column].size_bytes, size + padding);
      }
    }
  };
  result.columns.resize(layouts.size());
  for_each_selected([&](const Batch::Row& row, const Field& field, size_t /*position*/, uint32_t column) {
    if (!layouts[column].stacked) return;
    check_fits_column(layouts[column], field.shape(result.extents.data() + row.first_extent), row.index);
  });
  for (size_t i = 0; i < layouts.size(); ++i) {
    Batch::Column& column = result.columns[i];
    column.block = allocate_block(std::exchange(column.size_bytes, 0));
    if (!layouts[i].stacked) continue;
    column.shape.assign(layouts[i].row_shape.size() + 1, result.rows.size());
    std::copy(layouts[i].row_shape.begin(), layouts[i].row_shape.end(), column.shape.begin() + 1);
  }
  for_each_selected([&](const Batch::Row& row, const Field& /*field*/, size_t position, uint32_t column) {
    field_data[row.first_field + position] = result.columns[column].block.get() + result.columns[column].size_bytes;
  });
  result.field_data = field_data;
}

}  // namespace tensorstash
