#pragma once

#include <array>
#include <variant>

#include "client/element.h"
#include "codec/window.h"

namespace tensorstash {

/// A value to fill with, before its dtype is known.
using Number = std::variant<int64_t, uint64_t, double>;

/// One value of a numeric dtype, to be written many times.
class Filler {
 public:
  Filler() = default;
  /// Floats are rounded. Throws InvalidArgument, naming `what`, if the dtype cannot hold the value.
  Filler(Number value, DType dtype, std::string_view what);

  void fill(MutableBytes out) const;
  /// Fills all of `out` that the window does not write, when its target starts `origin` bytes in.
  void fill_around(const Window& window, uint64_t origin, MutableBytes out) const;

 private:
  std::array<uint8_t, 16> item_{};
  size_t size_ = 1;
};

/// Where part of a field goes when it cannot be decoded straight there.
struct Placement {
  Window window;
  uint8_t* target = nullptr;
  /// If set, it fills the rest of `target_bytes` along with the first copy, which then finds that memory in cache.
  const Filler* filler = nullptr;
  uint64_t target_bytes = 0;

  /// As Window's.
  void copy(uint64_t offset, Bytes part) const {
    if (filler != nullptr && offset == 0) filler->fill_around(window, 0, {target, target_bytes});
    window.copy(offset, part, target);
  }
};

struct Padding {
  int64_t before = 0;
  int64_t after = 0;
};

/// An element whose one field is `array` with a padding on each axis. Before it allocates, it throws InvalidArgument
/// for a negative padding, and OutOfRange if a size overflows or the result would pass the limit for an element.
Element pad(const Tensor& array, std::span<const Padding> paddings, Number value = {}, Form form = Form::array);

}  // namespace tensorstash
