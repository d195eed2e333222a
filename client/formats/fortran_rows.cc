#include "client/formats/fortran_rows.h"

#include <algorithm>
#include <cstdlib>

#include "client/formats/scratch_file.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

constexpr uint64_t cache_line_bytes = 64;
constexpr uint64_t cached_bytes = 256 * limits::KiB;
/// A read of less costs more than a trip through a temporary file, and one of more gains nothing.
constexpr uint64_t read_bytes_min = 1 * limits::KiB;
constexpr uint64_t read_bytes_enough = 16 * limits::KiB;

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

struct Transposition {
  /// The first row's value in the first run.
  const uint8_t* from;
  uint64_t run_bytes;
  uint64_t runs;
  uint64_t rows;
  Shape row_shape;
  uint8_t* to;
};

/// Works through a small tile, so that each cache line of either side is touched once, whatever the strides.
template <typename ValueBytes>
void transpose(const Transposition job, const ValueBytes value_bytes) {
  constexpr uint64_t tile_runs = 64;
  const uint64_t tile_rows = std::max<uint64_t>(cache_line_bytes / value_bytes, 1);
  const uint64_t pitch = tile_rows * value_bytes;
  std::vector<uint8_t> storage(std::min(tile_runs, job.runs) * pitch);
  uint8_t* const tile = storage.data();
  std::array<const uint8_t*, tile_runs> starts{};
  RunOrder order(job.row_shape);
  for (uint64_t column = 0; column < job.runs; column += tile_runs) {
    const uint64_t width = std::min(tile_runs, job.runs - column);
    for (uint64_t i = 0; i < width; ++i) starts[i] = job.from + order.next() * job.run_bytes;
    for (uint64_t top = 0; top < job.rows; top += tile_rows) {
      // This may read a part of a cache line past the block, which its slack allows.
      for (uint64_t i = 0; i < width; ++i) std::memcpy(tile + i * pitch, starts[i] + top * value_bytes, pitch);
      for (uint64_t row = 0; row < std::min(tile_rows, job.rows - top); ++row) {
        uint8_t* const to = job.to + ((top + row) * job.runs + column) * value_bytes;
        const uint8_t* const from = tile + row * value_bytes;
#pragma GCC unroll 8
        for (uint64_t i = 0; i < width; ++i) std::memcpy(to + i * value_bytes, from + i * pitch, value_bytes);
      }
    }
  }
}

template <uint64_t bytes>
constexpr std::integral_constant<uint64_t, bytes> fixed;

/// Unlike /tmp, /var/tmp is on a disk.
Path temporary_folder() {
  const char* const chosen = ::secure_getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

}  // namespace

bool needs_transposing(const StoredArray& array) {
  return array.fortran_order && array.size_bytes() > 0 &&
         std::ranges::count_if(array.shape, [](uint64_t size) { return size > 1; }) > 1;
}

FortranRows::FortranRows(InputFile& file, const FileArray& source, uint64_t budget_bytes)
    : file_(file),
      source_(source),
      rows_(source.array.rows()),
      value_bytes_(source.array.value_bytes()),
      row_bytes_(source.array.row_bytes()),
      runs_(row_bytes_ / value_bytes_),
      block_rows_(std::clamp<uint64_t>(budget_bytes / row_bytes_, 1, rows_)) {
  const bool in_place = source.place.compression == Compression::none && !source.place.crc;
  if (in_place && block_rows_ * value_bytes_ >= read_bytes_min) {
    block_rows_ = std::min(block_rows_, read_bytes_enough / value_bytes_ + 1);
    return;
  }
  ArrayStream in(file, source.place);
  in.take(source.header_bytes);
  if (block_rows_ == rows_) {
    in.take_into(rows_ * row_bytes_, block_);
    block_end_ = rows_;
  } else {
    sort_into_blocks(in, budget_bytes);
  }
  in.finish();
}

void FortranRows::sort_into_blocks(ArrayStream& in, uint64_t budget_bytes) {
  ScratchFile scratch(temporary_folder());
  const uint64_t run_bytes = rows_ * value_bytes_;
  const uint64_t runs_at_once = std::max<uint64_t>(budget_bytes / run_bytes, 1);
  Buffer parts;
  for (uint64_t run = 0; run < runs_; run += runs_at_once) {
    const uint64_t count = std::min(runs_at_once, runs_ - run);
    block_.clear();
    if (count > 1) in.take_into(count * run_bytes, block_);
    for (uint64_t row = 0; row < rows_; row += block_rows_) {
      const uint64_t part_bytes = std::min(block_rows_, rows_ - row) * value_bytes_;
      parts.clear();
      if (count == 1) {
        in.take_into(part_bytes, parts);
      } else {
        for (uint64_t i = 0; i < count; ++i)
          parts.put(block_.bytes().subspan(i * run_bytes + row * value_bytes_, part_bytes));
      }
      scratch.write_at(row * row_bytes_ + run * part_bytes, parts.bytes());
    }
  }
  sorted_ = scratch.contents();
}

void FortranRows::load_block() {
  block_start_ = block_end_;
  block_end_ = std::min(block_start_ + block_rows_, rows_);
  const uint64_t part_bytes = (block_end_ - block_start_) * value_bytes_;
  block_.clear();
  block_.resize(runs_ * part_bytes);
  if (sorted_) return sorted_->read_at(block_start_ * row_bytes_, {block_.data(), block_.size()});
  for (uint64_t run = 0; run < runs_; ++run) {
    const uint64_t offset = source_.place.offset + source_.header_bytes + (run * rows_ + block_start_) * value_bytes_;
    file_.mark(offset);
    file_.read_at(offset, {block_.data() + run * part_bytes, part_bytes});
  }
}

void FortranRows::next(Buffer& out) {
  if (next_row_ == block_end_) load_block();
  const uint64_t wanted = std::max({cached_bytes / row_bytes_, cache_line_bytes / value_bytes_, uint64_t{1}});
  const uint64_t rows = std::min(wanted, block_end_ - next_row_);
  out.clear();
  const Transposition job{block_.data() + (next_row_ - block_start_) * value_bytes_,
                          (block_end_ - block_start_) * value_bytes_,
                          runs_,
                          rows,
                          source_.array.row_shape(),
                          out.extend(rows * row_bytes_)};
  next_row_ += rows;
  switch (value_bytes_) {
    case 1:
      return transpose(job, fixed<1>);
    case 2:
      return transpose(job, fixed<2>);
    case 4:
      return transpose(job, fixed<4>);
    case 8:
      return transpose(job, fixed<8>);
    default:
      return transpose(job, value_bytes_);
  }
}

}  // namespace tensorstash::formats
