#include "client/read_job.h"

#include <algorithm>
#include <stdexcept>

#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/prefetch.h"
#include "system/mapping.h"
#include "system/process.h"

namespace tensorstash {
namespace {

/// A piece is some tens of microseconds of decoding, counted in raw bytes, with a fixed charge for each chunk.
constexpr size_t piece_cost = 384 * limits::KiB;
constexpr size_t chunk_cost = 512;
/// A loader's batches take turns in the last cache, which the stored bytes and other programs go through as well.
constexpr uint64_t streamed_bytes_min = 5 * limits::MiB;
/// How much of the next chunk is loaded while one is decoded. From there on, the decoders look ahead themselves.
constexpr size_t prefetched_bytes = 4 * limits::KiB;
constexpr size_t spares_max = 32;
constexpr size_t spare_records_max = 4096;

/// Part of a record's field that is copied to its place once it has been decoded.
struct Copy {
  size_t record = 0;
  size_t position = 0;
  Placement placement;
};

/// The records that one source gives with one selection.
struct Supply {
  Source* source = nullptr;
  const Selection* selection = nullptr;
  std::vector<uint64_t> indices;
  RecordSet records;
  std::vector<uint8_t*> field_data;
  /// By record.
  std::vector<Copy> copies;

  /// Chunks that only copies could want may hold nothing that they take.
  bool needs(const RecordSet::Chunk& chunk) const {
    if (copies.empty() || chunk.span.end_field - chunk.span.first_field != 1) return true;
    if (field_data[records.records()[chunk.record].first_field + chunk.span.first_field] != nullptr) return true;
    return std::ranges::any_of(copies_of(chunk), [&](const Copy& copy) {
      return copy.position == chunk.span.first_field &&
             copy.placement.window.touches(chunk.span.offset_bytes, chunk.span.size_bytes);
    });
  }

  void decode(const RecordSet::Chunk& chunk, Stores stores) const {
    if (copies.empty()) return records.decode(chunk, field_data.data(), stores);
    const std::span<const Copy> own = copies_of(chunk);
    records.decode(chunk, field_data.data(), Stores::cached, [&](uint32_t position, uint64_t offset, Bytes part) {
      for (const Copy& copy : own) {
        if (copy.position == position) copy.placement.copy(offset, part);
      }
    });
  }

  std::span<const Copy> copies_of(const RecordSet::Chunk& chunk) const {
    return std::ranges::equal_range(copies, chunk.record, {}, &Copy::record);
  }
};

struct Place {
  size_t supply = 0;
  size_t record = 0;
};

}  // namespace

/// Recycled, since a read of one small element would otherwise spend most of its time allocating.
struct ReadJob::Workspace {
  /// Where a row comes from: a record, or with a packing the runs [first_run, end_run).
  struct Plan {
    Place place;
    const Packing* packing = nullptr;
    uint64_t packed_row = 0;
    size_t first_run = 0;
    size_t end_run = 0;
    /// As many as a packed row has fields at most.
    std::array<uint8_t*, 3> targets{};
  };
  struct Task {
    const Supply* supply = nullptr;
    const RecordSet::Chunk* chunk = nullptr;
  };

  std::vector<uint64_t> indices;
  std::vector<Plan> plans;
  /// Those beyond `supplies_used` only keep their capacity.
  std::vector<Supply> supplies;
  size_t supplies_used = 0;
  std::vector<Packing::Run> runs;
  std::vector<Place> run_places;
  std::vector<Task> tasks;
  /// Positions in `tasks`: where each piece starts, then where the last one ends.
  std::vector<size_t> bounds;
  Stores stores = Stores::cached;

  std::span<Supply> used() { return {supplies.data(), supplies_used}; }

  void clear() {
    for (Supply& supply : used()) {
      supply.indices.clear();
      supply.records.reset();
      supply.copies.clear();
    }
    supplies_used = 0;
    plans.clear();
    runs.clear();
    run_places.clear();
    tasks.clear();
  }

  /// With `may_share`, a record that was added just before is not read twice.
  Place add_record(const View::Origin& origin, const Selection& selection, bool may_share) {
    size_t i = 0;
    while (i < supplies_used && (supplies[i].source != origin.source || supplies[i].selection != &selection)) ++i;
    if (i == supplies_used) {
      if (supplies_used++ == supplies.size()) supplies.emplace_back();
      supplies[i].source = origin.source;
      supplies[i].selection = &selection;
    }
    std::vector<uint64_t>& wanted = supplies[i].indices;
    if (!may_share || wanted.empty() || wanted.back() != origin.index) wanted.push_back(origin.index);
    return {i, wanted.size() - 1};
  }

  void add_row(const View::Origin& origin, const Selection& selection) {
    if (origin.packing == nullptr) {
      plans.emplace_back().place = add_record(origin, selection, false);
      return;
    }
    const size_t first_run = runs.size();
    origin.packing->add_runs(origin.index, runs);
    for (const Packing::Run& run : std::span(runs).subspan(first_run)) {
      const View::Origin document = origin.documents->origin_of(run.document, 0);
      run_places.push_back(add_record(document, origin.packing->selection(), run.first > 0));
    }
    plans.push_back({{}, origin.packing, origin.index, first_run, runs.size()});
  }

  /// Passes a packed row's targets on to its documents.
  void direct_runs(const Plan& plan) {
    const Packing& packing = *plan.packing;
    packing.write_the_rest(plan.packed_row, plan.targets.data());
    if (plan.targets[0] == nullptr) return;
    FieldFinder finder(packing.options().field);
    for (size_t i = plan.first_run; i < plan.end_run; ++i) {
      Supply& supply = supplies[run_places[i].supply];
      const RecordSet::Record& record = supply.records.records()[run_places[i].record];
      const std::shared_ptr<const Schema>& schema = supply.records.schemas()[record.schema];
      const size_t position = finder.position_in(schema, record.index);
      const Field& field = schema->fields()[position];
      const Shape shape = field.shape(supply.records.extents().data() + record.first_extent);
      uint8_t* const target = plan.targets[0] + packing.offset_of(runs[i]);
      if (std::optional<Window> window = packing.window_of(runs[i], field.dtype, shape)) {
        supply.copies.push_back({run_places[i].record, position, {std::move(*window), target}});
      } else {
        supply.field_data[record.first_field + position] = target;
      }
    }
  }

  size_t cut_into_pieces(bool is_use) {
    bounds.assign(1, 0);
    size_t cost = 0;
    uint64_t all_raw_bytes = 0;
    for (const Supply& supply : used()) {
      uint64_t raw_bytes = 0;
      for (const RecordSet::Chunk& chunk : supply.records.chunks()) {
        if (!supply.needs(chunk)) continue;
        tasks.emplace_back() = {&supply, &chunk};
        raw_bytes += chunk.span.size_bytes;
        cost += chunk.span.size_bytes + chunk_cost;
        if (cost < piece_cost) continue;
        bounds.push_back(tasks.size());
        cost = 0;
      }
      if (is_use) supply.source->tally().add(supply.indices.size(), raw_bytes);
      all_raw_bytes += raw_bytes;
    }
    stores = all_raw_bytes >= streamed_bytes_min ? Stores::streamed : Stores::cached;
    // A small rest, such as the label after a picture, is not worth another thread.
    if (cost > 0 && cost < piece_cost / 4 && bounds.size() > 1) bounds.pop_back();
    if (cost > 0) bounds.push_back(tasks.size());
    return bounds.size() - 1;
  }
};

struct ReadJob::Spares {
  std::mutex mutex;
  std::vector<std::unique_ptr<Workspace>> workspaces;
};

ReadJob::ReadJob(const Wanted& wanted)
    : source_(wanted.view == nullptr ? *wanted.source : nullptr),
      view_(wanted.view == nullptr ? std::nullopt : std::optional(*wanted.view)),
      epoch_(wanted.epoch) {
  const uint64_t length = wanted.size();
  for (const uint64_t index : wanted.indices) {
    if (index >= length) throw std::out_of_range(fmt::format("index {} is past the end of {} elements", index, length));
  }
  auto& spares = process_wide<Spares>();
  if (const std::lock_guard lock(spares.mutex); !spares.workspaces.empty()) {
    workspace_ = std::move(spares.workspaces.back());
    spares.workspaces.pop_back();
  }
  if (!workspace_) workspace_ = std::make_unique<Workspace>();
  workspace_->indices.assign(wanted.indices.begin(), wanted.indices.end());
}

ReadJob::~ReadJob() {
  if (workspace_->indices.size() + workspace_->runs.size() > spare_records_max) return;
  workspace_->clear();
  auto& spares = process_wide<Spares>();
  const std::lock_guard lock(spares.mutex);
  if (spares.workspaces.size() < spares_max) spares.workspaces.push_back(std::move(workspace_));
}

void ReadJob::recover(const Error& damage, std::vector<Source*>& tried) const {
  Source* const source = at_fault_;
  if (source == nullptr) throw damage;
  const auto report = [&] {
    fail(Code::data_loss, "dataset {}: {}; `tensorstash verify` lists the damage, and `salvage` copies the rest",
         quote(source->info().name), damage.what());
  };
  if (std::ranges::count(tried, source) > 0) report();
  tried.push_back(source);
  try {
    source->recover();
  } catch (const Error&) {
    report();
  }
}

const Selection& ReadJob::selection() const {
  static const Selection everything;
  return everything;
}

size_t ReadJob::size() const { return workspace_->plans.size(); }

ReadJob::Row ReadJob::row(size_t number) const {
  const Workspace::Plan& plan = workspace_->plans[number];
  const uint64_t index = workspace_->indices[number];
  if (plan.packing != nullptr) return {index, plan.packing->schema(), plan.packing->extents().data()};
  const RecordSet& records = workspace_->supplies[plan.place.supply].records;
  const RecordSet::Record& record = records.records()[plan.place.record];
  return {index, records.schemas()[record.schema], records.extents().data() + record.first_extent};
}

std::span<uint8_t*> ReadJob::targets_of(size_t number) {
  Workspace::Plan& plan = workspace_->plans[number];
  if (plan.packing != nullptr) return {plan.targets.data(), plan.packing->schema()->fields().size()};
  Supply& supply = workspace_->supplies[plan.place.supply];
  const RecordSet::Record& record = supply.records.records()[plan.place.record];
  return {supply.field_data.data() + record.first_field, supply.records.schemas()[record.schema]->fields().size()};
}

void ReadJob::send_through(size_t number, size_t position, Placement placement) {
  const Workspace::Plan& plan = workspace_->plans[number];
  if (plan.packing != nullptr) fail(Code::unimplemented, "packed rows can be padded on their first axis only");
  workspace_->supplies[plan.place.supply].copies.push_back({plan.place.record, position, std::move(placement)});
}

size_t ReadJob::prepare() {
  Workspace& work = *workspace_;
  work.clear();
  const Selection& selected = selection();
  for (const uint64_t index : work.indices) {
    work.add_row(view_ ? view_->origin_of(index, epoch_) : View::Origin{index, source_.get()}, selected);
  }
  for (Supply& supply : work.used()) {
    const MappedReads guard;
    at_fault_.store(supply.source, std::memory_order_relaxed);
    supply.source->fetch(supply.indices, *supply.selection, supply.records);
    supply.field_data.assign(supply.records.field_count(), nullptr);
  }
  allocate();
  for (const Workspace::Plan& plan : work.plans) {
    if (plan.packing != nullptr) work.direct_runs(plan);
  }
  return work.cut_into_pieces(is_use());
}

void ReadJob::do_piece(size_t piece) {
  const Workspace& work = *workspace_;
  const MappedReads guard;
  for (size_t i = work.bounds[piece], end = work.bounds[piece + 1]; i < end; ++i) {
    const auto [supply, chunk] = work.tasks[i];
    if (const RecordSet::Chunk* next = i + 1 < end ? work.tasks[i + 1].chunk : nullptr; next && next->data) {
      prefetch({next->data, next->size}, 0, prefetched_bytes);
    }
    try {
      supply->decode(*chunk, work.stores);
    } catch (const Error&) {
      at_fault_ = supply->source;
      throw;
    }
  }
}

}  // namespace tensorstash
