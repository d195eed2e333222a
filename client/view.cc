#include "client/view.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "client/collate.h"
#include "client/interrupt.h"
#include "client/read_jobs.h"
#include "codec/fail.h"

namespace tensorstash {
namespace {

constexpr uint64_t documents_at_once = 1024;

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

  /// A view of other elements of the same kind.
  View with(uint64_t new_size, decltype(origin_of) new_origin_of) const {
    return View(std::make_shared<const Node>(
        Node{new_size, std::move(new_origin_of), summary, element_bytes, holds_packed_rows, batches_ahead_min}));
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
  });
}

View View::slice(uint64_t first, uint64_t count, int64_t step) const {
  if (count > 0) {
    check_index(first, size());
    const __int128_t last = first + static_cast<__int128_t>(count - 1) * step;
    if (last < 0 || last >= size()) throw std::out_of_range(fmt::format("the slice leaves {} elements", size()));
  }
  return node_->with(count, [all = *this, first, step](uint64_t index, uint64_t epoch) {
    return all.origin_of(first + index * static_cast<uint64_t>(step), epoch);
  });
}

View View::select(std::vector<uint64_t> indices) const {
  for (const uint64_t index : indices) check_index(index, size());
  const uint64_t count = indices.size();
  return node_->with(count, [all = *this, indices = std::move(indices)](uint64_t index, uint64_t epoch) {
    return all.origin_of(indices[index], epoch);
  });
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
  const Node rows{
      .summary = std::make_shared<const Summary>(summary_of(*packing->schema(), packing->extents().data())),
      .element_bytes = packing->schema()->check_extents(packing->extents().data(), Code::invalid_argument) + 1,
      .holds_packed_rows = true,
      .batches_ahead_min = batches_ahead_min(),
  };
  const uint64_t count = packing->size();
  return rows.with(count, [documents = *this, packing = std::move(packing)](uint64_t index, uint64_t /*epoch*/) {
    return Origin{index, nullptr, packing.get(), &documents};
  });
}

View View::mix(std::vector<View> sources, const MixOptions& options) {
  std::vector<uint64_t> lengths(sources.size());
  std::ranges::transform(sources, lengths.begin(), &View::size);
  Mixture mixture(std::move(lengths), options);
  const uint64_t count = mixture.size();
  const auto summary = std::make_shared<Summary>();
  Node all{.summary = summary};
  for (size_t i = 0; i < sources.size(); ++i) {
    summary->merge(sources[i].summary());
    all.element_bytes += static_cast<uint64_t>(__uint128_t{sources[i].element_bytes()} * mixture.count(i) /
                                               std::max<uint64_t>(count, 1));
    all.holds_packed_rows = all.holds_packed_rows || sources[i].holds_packed_rows();
    all.batches_ahead_min = std::max(all.batches_ahead_min, sources[i].batches_ahead_min());
  }
  return all.with(count, [sources = std::move(sources), mixture = std::move(mixture)](uint64_t index, uint64_t epoch) {
    const Mixture::Draw draw = mixture.draw(index, epoch);
    return sources[draw.source].origin_of(draw.index, draw.cycle);
  });
}

uint64_t View::size() const { return node_->size; }
const Summary& View::summary() const { return *node_->summary; }
uint64_t View::element_bytes() const { return node_->element_bytes; }
bool View::holds_packed_rows() const { return node_->holds_packed_rows; }
unsigned View::batches_ahead_min() const { return node_->batches_ahead_min; }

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
