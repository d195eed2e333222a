#include "client/formats/transpose.h"

#include <algorithm>
#include <array>

namespace tensorstash::formats {
namespace {

constexpr uint64_t tile_runs = 64;

/// Steps through a row in C order, and tells which run has each value.
class RunOrder {
 public:
  explicit RunOrder(Shape row_shape) {
    uint64_t stride = 1;
    for (const uint64_t size : row_shape) {
      if (size > 1) axes_.push_back({size, stride});
      stride *= size;
    }
    std::ranges::reverse(axes_);
  }

  uint64_t next() {
    const uint64_t run = run_;
    for (Axis& axis : axes_) {
      run_ += axis.stride;
      if (++axis.index < axis.size) break;
      run_ -= axis.stride * std::exchange(axis.index, 0);
    }
    return run;
  }

 private:
  struct Axis {
    uint64_t size;
    uint64_t stride;
    uint64_t index = 0;
  };
  std::vector<Axis> axes_;
  uint64_t run_ = 0;
};

using Vector = uint8_t __attribute__((vector_size(16)));

/// Takes values in turn from one half of `a` and of `b`. Every processor has an instruction for it.
template <size_t value_bytes, size_t half, size_t... byte>
Vector interleave(Vector a, Vector b, std::index_sequence<byte...> /*bytes*/) {
  return __builtin_shufflevector(
      a, b, (byte / value_bytes % 2 * 16 + half * 8 + byte / value_bytes / 2 * value_bytes + byte % value_bytes)...);
}

/// Transposes a square of values that is one vector wide.
template <size_t value_bytes>
void turn_square(const uint8_t* from, uint64_t from_pitch, uint8_t* to, uint64_t to_pitch) {
  constexpr size_t side = sizeof(Vector) / value_bytes;
  constexpr std::make_index_sequence<sizeof(Vector)> bytes;
  std::array<Vector, side> lines;  // NOLINT(cppcoreguidelines-pro-type-member-init)
#pragma GCC unroll 16
  for (size_t i = 0; i < side; ++i) lines[i] = load<Vector>(from + i * from_pitch);
#pragma GCC unroll 4
  for (size_t turned = 1; turned < side; turned *= 2) {
    const std::array<Vector, side> before = lines;
#pragma GCC unroll 8
    for (size_t i = 0; i < side / 2; ++i) {
      lines[2 * i] = interleave<value_bytes, 0>(before[i], before[i + side / 2], bytes);
      lines[2 * i + 1] = interleave<value_bytes, 1>(before[i], before[i + side / 2], bytes);
    }
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < side; ++i) store(lines[i], to + i * to_pitch);
}

/// Works through small tiles, so that each cache line of either side is touched once, whatever the strides.
template <size_t value_bytes>
void transpose_tiles(const Transposition job) {
  constexpr uint64_t side = sizeof(Vector) / value_bytes;
  constexpr uint64_t tile_rows = cache_line_bytes / value_bytes;
  constexpr uint64_t turned_pitch = tile_runs * value_bytes;
  alignas(cache_line_bytes) std::array<uint8_t, tile_runs * cache_line_bytes> tile{};
  alignas(cache_line_bytes) std::array<uint8_t, tile_rows * turned_pitch> turned{};
  std::array<const uint8_t*, tile_runs> coming{};
  RunOrder order(job.row_shape);
  // Past the last run, the order starts again.
  const auto find_runs = [&] {
    for (const uint8_t*& start : coming) {
      start = job.from + order.next() * job.run_bytes;
      __builtin_prefetch(start);
      __builtin_prefetch(start + cache_line_bytes - 1);
    }
  };
  find_runs();
  for (uint64_t column = 0; column < job.runs; column += tile_runs) {
    const uint64_t width = std::min(tile_runs, job.runs - column);
    const std::array<const uint8_t*, tile_runs> starts = coming;
    find_runs();
    for (uint64_t top = 0; top < job.rows; top += tile_rows) {
      const uint64_t height = std::min(tile_rows, job.rows - top);
      for (uint64_t i = 0; i < width; ++i) {
        std::memcpy(&tile[i * cache_line_bytes], starts[i] + top * value_bytes, cache_line_bytes);
      }
      for (uint64_t i = 0; i < width; i += side) {
        for (uint64_t row = 0; row < height; row += side) {
          turn_square<value_bytes>(&tile[i * cache_line_bytes + row * value_bytes], cache_line_bytes,
                                   &turned[row * turned_pitch + i * value_bytes], turned_pitch);
        }
      }
      for (uint64_t row = 0; row < height; ++row) {
        uint8_t* const to = job.to + ((top + row) * job.runs + column) * value_bytes;
        // A size that is fixed needs no call.
        width == tile_runs ? std::memcpy(to, &turned[row * turned_pitch], turned_pitch)
                           : std::memcpy(to, &turned[row * turned_pitch], width * value_bytes);
      }
    }
  }
}

/// For strings, whose values have any size.
void transpose_values(const Transposition job) {
  RunOrder order(job.row_shape);
  for (uint64_t column = 0; column < job.runs; ++column) {
    const uint8_t* const run = job.from + order.next() * job.run_bytes;
    for (uint64_t row = 0; row < job.rows; ++row) {
      std::memcpy(job.to + (row * job.runs + column) * job.value_bytes, run + row * job.value_bytes, job.value_bytes);
    }
  }
}

}  // namespace

void transpose(const Transposition& job) {
  switch (job.value_bytes) {
    case 1:
      return transpose_tiles<1>(job);
    case 2:
      return transpose_tiles<2>(job);
    case 4:
      return transpose_tiles<4>(job);
    case 8:
      return transpose_tiles<8>(job);
    case 16:
      return transpose_tiles<16>(job);
    default:
      return transpose_values(job);
  }
}

}  // namespace tensorstash::formats
