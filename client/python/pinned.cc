#include "client/python/pinned.h"

#include <algorithm>
#include <bit>

#include "system/process.h"

namespace tensorstash::python {
namespace {

struct Unused {
  std::mutex mutex;
  std::vector<nb::handle> tensors;
};

/// A block's deleter, which may run on any thread.
struct Release {
  nb::handle tensor;

  void operator()(uint8_t* /*start*/) const {
    auto& unused = process_wide<Unused>();
    const std::lock_guard lock(unused.mutex);
    unused.tensors.push_back(tensor);
  }
};

Block allocate_pinned(nb::handle allocate, size_t bytes) {
  nb::object tensor = call(allocate, nb::cast(bytes));
  auto* const start = static_cast<uint8_t*>(PyLong_AsVoidPtr(call(tensor.attr("data_ptr")).ptr()));
  return {start, Release{tensor.release()}};
}

}  // namespace

Block PinnedStock::take(size_t bytes) {
  // Torch rounds up just so.
  const size_t size = std::bit_ceil(bytes + slack_bytes);
  std::unique_lock lock(mutex_);
  asked_.push_back(size);
  const auto found = std::ranges::find(blocks_, size, &std::pair<size_t, Block>::first);
  if (found == blocks_.end()) {
    lock.unlock();
    return allocate_block(bytes);
  }
  Block block = std::move(found->second);
  blocks_.erase(found);
  return block;
}

void PinnedStock::refill(nb::handle allocate) {
  release_pinned();
  std::unique_lock lock(mutex_);
  const std::vector<size_t> asked = std::exchange(asked_, {});
  for (const size_t size : asked) {
    lock.unlock();
    Block block = allocate_pinned(allocate, size);
    lock.lock();
    blocks_.emplace_back(size, std::move(block));
  }
}

void release_pinned() {
  auto& unused = process_wide<Unused>();
  std::unique_lock lock(unused.mutex);
  const std::vector<nb::handle> tensors = std::exchange(unused.tensors, {});
  lock.unlock();
  // Torch gives up the GIL to free a tensor.
  for (const nb::handle tensor : tensors) or_park([&] { return tensor.dec_ref().is_valid(); });
}

nb::handle pinned_tensor_of(const Block& block) {
  const auto* const release = std::get_deleter<Release>(block);
  return release == nullptr ? nb::handle() : release->tensor;
}

nb::object make_pinned(const Tensor& field, nb::handle whole, const uint8_t* whole_start, nb::handle allocate) {
  Block copy;
  if (!whole.is_valid()) {
    copy = allocate_pinned(allocate, std::max<size_t>(field.data.size(), 1));
    without_gil([&] { copy_bytes(field.data, copy.get()); });
    whole = pinned_tensor_of(copy);
    whole_start = field.data.data();
  }
  const nb::object shape = make_list(field.shape.size(), [&](size_t axis) { return nb::cast(field.shape[axis]); });
  return call(hooks().view_bytes, whole, nb::cast(field.data.data() - whole_start), nb::cast(field.data.size()),
              make_str(name_of(field.dtype)), shape);
}

}  // namespace tensorstash::python
