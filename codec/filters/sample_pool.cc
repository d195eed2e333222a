#include "codec/filters/sample_pool.h"

#include "codec/filters/table.h"

namespace tensorstash::filters {
namespace {

constexpr size_t parts_max = 256;
constexpr size_t crops_held = 8;
/// With fewer, the first row, which has none above it, would hide what a delta gains.
constexpr size_t band_rows_min = 4;

}  // namespace

double SamplePool::share(size_t values, size_t parts) const {
  return std::max(static_cast<double>(values) / static_cast<double>(capacity_), static_cast<double>(parts) / parts_max);
}

double SamplePool::fullness() const { return share(values_, entries_.size()); }

SamplePool::Entry SamplePool::crop(const Sample& sample) {
  const Part& part = sample.part;
  Entry entry{part, {part.shape.begin(), part.shape.end()}};
  const size_t wanted = capacity_ / crops_held * value_bytes(part.dtype);
  if (part.size_bytes <= wanted) {
    entry.data.put({sample.data, part.size_bytes});
    return entry;
  }
  // Steps of the golden ratio spread the bands evenly, starting near the middle.
  const uint64_t place = (++crops_ * 40503) % 65536;
  // Rows are the steps along the first axis that is too long to be channels; a slab is all of them.
  size_t axis = part.shape.size();
  const auto has_rows = [&] {
    return extent_of(part, axis) > Table::channels_max && span_of(part, axis - 1) * band_rows_min <= value_count(part);
  };
  while (axis > 1 && !has_rows()) --axis;
  const size_t rows = extent_of(part, axis);
  const size_t row_bytes = span_of(part, std::max<size_t>(axis, 1) - 1) * value_bytes(part.dtype);
  const size_t slab_bytes = rows * row_bytes;
  if (rows > Table::channels_max && part.offset_bytes % slab_bytes == 0 && part.size_bytes % slab_bytes == 0) {
    const size_t slabs = part.size_bytes / slab_bytes;
    const size_t kept = std::clamp(wanted / (slabs * row_bytes), band_rows_min, rows);
    const uint8_t* band = sample.data + (rows - kept) * place / 65536 * row_bytes;
    for (size_t slab = 0; slab < slabs; ++slab) entry.data.put({band + slab * slab_bytes, kept * row_bytes});
    entry.shape[entry.shape.size() - axis] = kept;
    entry.part.offset_bytes = part.offset_bytes / rows * kept;
  } else {
    const size_t size = std::min(std::max(wanted / row_bytes, band_rows_min) * row_bytes, part.size_bytes);
    const size_t start = (part.size_bytes - size) * place / 65536 / row_bytes * row_bytes;
    entry.data.put({sample.data + start, size});
    entry.part.offset_bytes += start;
  }
  entry.part.size_bytes = entry.data.size();
  return entry;
}

void SamplePool::feed(std::span<const Sample> parts) {
  const double wanted = std::max(0.5 - fullness(), 0.2);
  const double each = share(std::min(value_count(parts[0].part), capacity_ / crops_held), 1);
  const size_t step = std::max<size_t>(static_cast<size_t>(static_cast<double>(parts.size()) * each / wanted), 1);
  size_t values = 0;
  for (size_t i = 0; i * step < parts.size() && share(values, i) < wanted; ++i) {
    entries_.push_back(crop(parts[i * step]));
    values += value_count(entries_.back().part);
  }
  values_ += values;
  // Two parts always stay, or what each has of its own would pass for what the field has.
  while (entries_.size() > 2 && share(values_ - value_count(entries_.front().part), entries_.size() - 1) >= 0.9) {
    values_ -= value_count(entries_.front().part);
    entries_.pop_front();
  }
}

void SamplePool::clear() {
  entries_.clear();
  values_ = 0;
}

std::vector<Sample> SamplePool::samples() const {
  std::vector<Sample> samples;
  samples.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    samples.push_back({entry.part, entry.data.data()});
    samples.back().part.shape = entry.shape;
  }
  return samples;
}

}  // namespace tensorstash::filters
