#include "client/view.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <stdexcept>

#include "client/collate.h"
#include "client/interrupt.h"
#include "client/mix_blocks.h"
#include "client/read_jobs.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "system/process.h"

namespace tensorstash {
namespace {

constexpr uint64_t documents_at_once = 1024;

// The block shuffle's order depends on these two, and on all that is worked out from them.
/// A record's header and its entry in the index, which a summary does not count.
constexpr uint64_t record_overhead_bytes = 16;
/// What is downloaded along with an element that lies apart from the others.
constexpr uint64_t apart_bytes = 64 * limits::KiB;

uint64_t mean(__uint128_t total, uint64_t count) { return static_cast<uint64_t>(total / std::max<uint64_t>(count, 1)); }

uint64_t stored_bytes_each(const Dataset& dataset) {
  uint64_t total = 0;
  dataset.info().summary.for_each_field([&](const std::string&, const Summary& field) { total += field.stored_bytes; });
  return mean(total, dataset.size()) + record_overhead_bytes;
}

/// What an element adds to a download when the one before it is `step` elements away.
uint64_t stored_bytes_after(uint64_t step, uint64_t stored_bytes) {
  const uint64_t distance = std::min(step, -step);
  return distance > apart_bytes / stored_bytes ? stored_bytes + (distance > 1 ? apart_bytes : 0)
                                               : distance * stored_bytes;
}

/// A view's elements in the order of their origins.
struct Sorted {
  std::vector<uint64_t> indices;
  uint64_t stored_bytes = 1;
};

Sorted sort_by_origin(const View& view, uint64_t origin_bytes) {
  std::vector<std::pair<uint64_t, uint64_t>> pairs(view.size());
  for (uint64_t index = 0; index < pairs.size(); ++index) pairs[index] = {view.origin_of(index, 0).index, index};
  std::ranges::sort(pairs);
  std::vector<uint64_t> indices(pairs.size());
  __uint128_t bytes = origin_bytes;
  for (size_t i = 0; i < pairs.size(); ++i) {
    indices[i] = pairs[i].second;
    if (i > 0) bytes += stored_bytes_after(pairs[i].first - pairs[i - 1].first, origin_bytes);
  }
  return {std::move(indices), std::max<uint64_t>(mean(bytes, pairs.size()), 1)};
}

/// Only a block shuffle needs it, so it is made on first use.
class LazySorted {
 public:
  const Sorted& get(const View& view, uint64_t origin_bytes) {
    const std::lock_guard lock(local_->mutex);
    std::optional<Sorted>& sorted = local_->sorted;
    return sorted ? *sorted : sorted.emplace(sort_by_origin(view, origin_bytes));
  }

 private:
  struct Local {
    std::mutex mutex;
    std::optional<Sorted> sorted;
  };
  PerProcess<Local> local_;
};

using Hints = std::map<const Source*, std::vector<uint64_t>>;

void add_hint(const View::Origin& origin, Hints& hints) {
  if (origin.packing == nullptr) {
    if (!origin.source->info().from_remote) return;
    std::vector<uint64_t>& indices = hints[origin.source];
    if (indices.empty() || indices.back() != origin.index) indices.push_back(origin.index);
    return;
  }
  std::vector<Packing::Run> runs;
  origin.packing->add_runs(origin.index, runs);
  for (const Packing::Run& run : runs) add_hint(origin.documents->origin_of(run.document, 0), hints);
}

void check_index(uint64_t index, uint64_t size) {
  if (index >= size) throw std::out_of_range(fmt::format("index {} is past the end of {} elements", index, size));
}

}  // namespace

struct View::Node {
  uint64_t size = 0;
  std::function<Origin(uint64_t index, uint64_t epoch)> origin_of;
  std::shared_ptr<const Summary> summary;
  uint64_t element_bytes = 1;
  bool holds_packed_rows = false;
  unsigned batches_ahead_min = 1;
  uint64_t stored_bytes = 1;
  std::optional<uint64_t> room_bytes;
  /// The stored bytes of the dataset or the packed rows that it picks from. 0 for a mix, whose origins vary.
  uint64_t origin_bytes = 0;
  /// Set if it may pick from those out of order.
  std::shared_ptr<LazySorted> sorted;
  /// Set if the view is all of it, in order.
  const Source* whole = nullptr;
  /// Set if the view is all of a mix. A part of one keeps to the elements that it has by index.
  std::shared_ptr<const MixBlocks> mix;

  /// A view of other elements of the same kind.
  View with(uint64_t new_size, uint64_t new_stored_bytes, decltype(origin_of) new_origin_of,
            bool reorders = false) const {
    auto new_sorted = origin_bytes > 0 && (sorted || reorders) ? std::make_shared<LazySorted>() : nullptr;
    return View(std::make_shared<const Node>(
        Node{new_size, std::move(new_origin_of), summary, element_bytes, holds_packed_rows, batches_ahead_min,
             std::max<uint64_t>(new_stored_bytes, 1), room_bytes, origin_bytes, std::move(new_sorted)}));
  }
};

View::View(const Dataset& dataset) {
  const std::shared_ptr<Source>& source = dataset.source();
  node_ = std::make_shared<const Node>(Node{
      .size = dataset.size(),
      .origin_of =
          [source](uint64_t index, uint64_t /*epoch*/) {
            return Origin{index, source.get()};
          },
      .summary = {source, &source->info().summary},
      .element_bytes = dataset.info().raw_bytes / std::max<uint64_t>(dataset.size(), 1) + 1,
      .batches_ahead_min = source->batches_ahead_min(),
      .stored_bytes = stored_bytes_each(dataset),
      .room_bytes = dataset.info().from_remote ? std::optional(dataset.info().room_bytes) : std::nullopt,
      .origin_bytes = stored_bytes_each(dataset),
      .whole = source.get(),
  });
}

View View::slice(uint64_t first, uint64_t count, int64_t step) const {
  if (count > 0) {
    check_index(first, size());
    const __int128_t last = first + static_cast<__int128_t>(count - 1) * step;
    if (last < 0 || last >= size()) throw std::out_of_range(fmt::format("the slice leaves {} elements", size()));
  }
  const uint64_t bytes = stored_bytes_after(static_cast<uint64_t>(step), stored_bytes());
  return node_->with(count, bytes, [all = *this, first, step](uint64_t index, uint64_t epoch) {
    return all.origin_of(first + index * static_cast<uint64_t>(step), epoch);
  });
}

View View::select(std::vector<uint64_t> indices) const {
  for (const uint64_t index : indices) check_index(index, size());
  const uint64_t count = indices.size();
  __uint128_t bytes = stored_bytes();
  for (size_t i = 1; i < count; ++i) bytes += stored_bytes_after(indices[i] - indices[i - 1], stored_bytes());
  const bool reorders = !std::ranges::is_sorted(indices);
  return node_->with(
      count, mean(bytes, count),
      [all = *this, indices = std::move(indices)](uint64_t index, uint64_t epoch) {
        return all.origin_of(indices[index], epoch);
      },
      reorders);
}

View View::pack(PackOptions options) const {
  Documents found = documents(options.field);
  return packed(std::make_shared<const Packing>(std::move(found), std::move(options)));
}

Documents View::documents(const std::string& field) const {
  Documents found;
  std::vector<uint64_t> indices;
  while (found.lengths.size() < size()) {
    indices.resize(std::min(documents_at_once, size() - found.lengths.size()));
    std::iota(indices.begin(), indices.end(), found.lengths.size());
    run_recovering<DocumentsJob>(Wanted(*this, indices, 0), field, &found);
    check_interrupt();
  }
  return found;
}

View View::packed(std::shared_ptr<const Packing> packing) const {
  if (holds_packed_rows()) fail(Code::invalid_argument, "packed rows cannot be packed again");
  if (packing->document_count() != size()) fail(Code::invalid_argument, "the packing was made for another view");
  const uint64_t count = packing->size();
  const uint64_t bytes = std::max<uint64_t>(mean(__uint128_t{stored_bytes()} * size(), count), 1);
  const Node rows{
      .summary = std::make_shared<const Summary>(summary_of(*packing->schema(), packing->extents().data())),
      .element_bytes = packing->schema()->check_extents(packing->extents().data(), Code::invalid_argument) + 1,
      .holds_packed_rows = true,
      .batches_ahead_min = batches_ahead_min(),
      .room_bytes = room_bytes(),
      .origin_bytes = bytes,
  };
  return rows.with(count, bytes, [documents = *this, packing = std::move(packing)](uint64_t index, uint64_t /*epoch*/) {
    return Origin{index, nullptr, packing.get(), &documents};
  });
}

View View::mix(std::vector<View> sources, const MixOptions& options) {
  std::vector<uint64_t> lengths(sources.size());
  std::ranges::transform(sources, lengths.begin(), &View::size);
  Mixture mixture(std::move(lengths), options);
  const uint64_t count = mixture.size();
  const auto summary = std::make_shared<Summary>();
  Node all{.size = count, .summary = summary};
  for (size_t i = 0; i < sources.size(); ++i) {
    summary->merge(sources[i].summary());
    all.element_bytes += mean(__uint128_t{sources[i].element_bytes()} * mixture.count(i), count);
    // A mix draws from each source in a shuffled order.
    all.stored_bytes += mean(__uint128_t{sources[i].stored_bytes() + apart_bytes} * mixture.count(i), count);
    if (const auto room = sources[i].room_bytes()) all.room_bytes = std::min(*room, all.room_bytes.value_or(*room));
    all.holds_packed_rows = all.holds_packed_rows || sources[i].holds_packed_rows();
    all.batches_ahead_min = std::max(all.batches_ahead_min, sources[i].batches_ahead_min());
  }
  all.mix = std::make_shared<const MixBlocks>(mixture, sources);
  all.origin_of = [sources = std::move(sources), mixture = std::move(mixture)](uint64_t index, uint64_t epoch) {
    const Mixture::Draw draw = mixture.draw(index, epoch);
    return sources[draw.source].origin_of(draw.index, draw.cycle);
  };
  return View(std::make_shared<const Node>(std::move(all)));
}

uint64_t View::size() const { return node_->size; }
const Summary& View::summary() const { return *node_->summary; }
uint64_t View::element_bytes() const { return node_->element_bytes; }
bool View::holds_packed_rows() const { return node_->holds_packed_rows; }
unsigned View::batches_ahead_min() const { return node_->batches_ahead_min; }
uint64_t View::stored_bytes() const { return node_->stored_bytes; }
std::optional<uint64_t> View::room_bytes() const { return node_->room_bytes; }

View View::unrolled() const {
  if (!node_->mix) return *this;
  return node_->with(node_->mix->unrolled_size(), stored_bytes(),
                     std::bind_front(&MixBlocks::unrolled_origin_of, node_->mix));
}

std::vector<uint64_t> View::stored_order(std::vector<uint64_t> positions, uint64_t epoch) const {
  for (const uint64_t position : positions) check_index(position, size());
  if (node_->mix) return node_->mix->stored_order(std::move(positions), epoch);
  if (node_->whole != nullptr) return node_->whole->stored_order(std::move(positions));
  if (!node_->sorted) return positions;
  const Sorted& sorted = node_->sorted->get(*this, node_->origin_bytes);
  for (uint64_t& position : positions) position = sorted.indices.at(position);
  return positions;
}

uint64_t View::stored_order_bytes() const {
  if (node_->mix) return node_->mix->stored_order_bytes();
  return node_->sorted ? node_->sorted->get(*this, node_->origin_bytes).stored_bytes : stored_bytes();
}

void View::prefetch(std::span<const uint64_t> indices, uint64_t epoch) const {
  if (!is_read_through()) return;
  Hints hints;
  for (const uint64_t index : indices) add_hint(origin_of(index, epoch), hints);
  for (const auto& [source, wanted] : hints) {
    try {
      source->prefetch(wanted);
    } catch (const Error&) {
      continue;  // The reads will fetch what they need, or say why they cannot.
    }
  }
}

View::Origin View::origin_of(uint64_t index, uint64_t epoch) const {
  check_index(index, size());
  return node_->origin_of(index, epoch);
}

Element View::operator[](uint64_t index) const { return std::move(elements({&index, 1}).front()); }

std::vector<Element> View::elements(std::span<const uint64_t> indices, uint64_t epoch) const {
  return std::move(run_recovering<ElementsJob>(Wanted(*this, indices, epoch))->result);
}

std::shared_ptr<const BatchLayout> View::layout(const BatchOptions& options) const {
  return std::make_shared<const BatchLayout>(summary(), options);
}

Batch View::batch(std::span<const uint64_t> indices, std::shared_ptr<const BatchLayout> layout, uint64_t epoch) const {
  if (!layout) layout = this->layout();
  return std::move(run_recovering<BatchJob>(Wanted(*this, indices, epoch), layout)->result);
}

}  // namespace tensorstash
