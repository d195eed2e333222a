#include "codec/window.h"

#include <algorithm>
#include <bitset>

#include "codec/limits.h"

namespace tensorstash {
namespace {

int64_t axis_of(const Slice& slice, size_t rank) {
  return slice.axis + (slice.axis < 0 ? static_cast<int64_t>(rank) : 0);
}

/// The indices that a slice takes, in rising order.
struct Taken {
  uint64_t first = 0;
  uint64_t step = 1;
  uint64_t count = 0;
  bool reversed = false;
};

Taken resolve(const Slice& slice, int64_t length) {
  const bool reversed = slice.step < 0;
  const int64_t least = reversed ? -1 : 0;
  const int64_t most = length + least;
  const auto bound = [&](std::optional<int64_t> index, int64_t otherwise) {
    return index ? std::clamp(*index + (*index < 0 ? length : 0), least, most) : otherwise;
  };
  const int64_t start = bound(slice.start, reversed ? most : least);
  const int64_t stop = bound(slice.stop, reversed ? least : most);
  const int64_t distance = reversed ? start - stop : stop - start;
  if (distance <= 0) return {};
  const uint64_t step = reversed ? 0 - static_cast<uint64_t>(slice.step) : static_cast<uint64_t>(slice.step);
  const uint64_t count = static_cast<uint64_t>(distance - 1) / step + 1;
  if (count == 1) return {static_cast<uint64_t>(start), 1, 1};
  return {static_cast<uint64_t>(start) - (reversed ? (count - 1) * step : 0), step, count, reversed};
}

}  // namespace

bool Window::fits(std::span<const Slice> slices, size_t rank) {
  std::bitset<limits::rank> seen;
  for (const Slice& slice : slices) {
    const auto axis = static_cast<size_t>(axis_of(slice, rank));
    if (slice.step == 0 || axis >= std::min(rank, seen.size()) || seen[axis]) return false;
    seen[axis] = true;
  }
  return true;
}

Window::Window(Shape source_shape, uint64_t item_bytes, std::span<const Slice> slices, Shape target_shape)
    : shape_(source_shape.size()), run_bytes_(item_bytes) {
  uint64_t item = item_bytes;
  uint64_t target_item = item_bytes;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    Taken taken{.count = source_shape[axis]};
    for (const Slice& slice : slices) {
      if (axis_of(slice, shape_.size()) != static_cast<int64_t>(axis)) continue;
      taken = resolve(slice, static_cast<int64_t>(source_shape[axis]));
    }
    shape_[axis] = taken.count;
    if (axes_.empty() && taken.step == 1 && !taken.reversed && item == run_bytes_ && target_item == run_bytes_) {
      run_offset_ += taken.first * item;
      run_bytes_ *= taken.count;
    } else {
      const auto pitch = static_cast<int64_t>(target_item);
      axes_.push_back({taken.count, taken.first * item, taken.step * item, item, taken.reversed ? -pitch : pitch});
      if (taken.reversed) target_start_ += static_cast<int64_t>(taken.count - 1) * pitch;
      if (taken.count == 0) run_bytes_ = 0;
    }
    item *= source_shape[axis];
    target_item *= target_shape.empty() ? taken.count : target_shape[axis];
  }
  if (run_bytes_ == 0) axes_.clear();
  std::ranges::reverse(axes_);
}

template <typename Visit>
bool Window::walk(size_t axis, uint64_t source, int64_t target, uint64_t low, uint64_t high, const Visit& visit) const {
  if (axis == axes_.size()) {
    const uint64_t run = source + run_offset_;
    const uint64_t start = std::max(run, low);
    const uint64_t end = std::min(run + run_bytes_, high);
    return start < end && visit(start, end - start, static_cast<uint64_t>(target) + (start - run));
  }
  const auto& [count, first, pitch, item, target_pitch] = axes_[axis];
  source += first;
  for (uint64_t i = low < source + item ? 0 : (low - source - item) / pitch + 1; i < count; ++i) {
    if (source + i * pitch >= high) break;
    if (walk(axis + 1, source + i * pitch, target + static_cast<int64_t>(i) * target_pitch, low, high, visit)) {
      return true;
    }
  }
  return false;
}

bool Window::touches(uint64_t offset, uint64_t size) const {
  return walk(0, 0, target_start_, offset, offset + size, [](uint64_t, uint64_t, uint64_t) { return true; });
}

void Window::copy(uint64_t offset, Bytes part, uint8_t* target) const {
  walk(0, 0, target_start_, offset, offset + part.size(), [&](uint64_t from, uint64_t size, uint64_t to) {
    std::memcpy(target + to, &part[from - offset], size);
    return false;
  });
}

void Window::for_each_target(const std::function<void(uint64_t, uint64_t)>& visit) const {
  walk(0, 0, target_start_, 0, ~uint64_t{0}, [&](uint64_t /*from*/, uint64_t size, uint64_t to) {
    visit(to, size);
    return false;
  });
}

}  // namespace tensorstash
