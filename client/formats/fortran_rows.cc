#include "client/formats/fortran_rows.h"

#include <algorithm>
#include <cstdlib>

#include "client/formats/scratch_file.h"
#include "client/formats/transpose.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

constexpr uint64_t cached_bytes = 256 * limits::KiB;
/// A read of less costs more than a trip through a temporary file, and one of more gains nothing.
constexpr uint64_t read_bytes_min = 1 * limits::KiB;
constexpr uint64_t read_bytes_enough = 16 * limits::KiB;
/// Reading a file this many times costs about as much as that trip.
constexpr uint64_t passes_max = 4;

/// Appends the first `part_bytes` of each run.
void gather_parts(Bytes runs, uint64_t run_bytes, uint64_t part_bytes, Buffer& out) {
  for (uint64_t at = 0; at < runs.size(); at += run_bytes) out.put(runs.subspan(at, part_bytes));
}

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
  if (const uint64_t passes = (rows_ - 1) / block_rows_ + 1; in_place && passes <= passes_max) {
    block_rows_ = (rows_ - 1) / passes + 1;
    runs_per_read_ = std::max<uint64_t>(cached_bytes / (rows_ * value_bytes_), 1);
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
  // No more is held than makes each write worth its cost.
  const uint64_t held_bytes = std::min(budget_bytes, (rows_ / block_rows_ + 1) * cached_bytes);
  const uint64_t runs_at_once = std::max<uint64_t>(held_bytes / run_bytes, 1);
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
        gather_parts(block_.bytes().subspan(row * value_bytes_), run_bytes, part_bytes, parts);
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
  const uint64_t block_bytes = runs_ * part_bytes;
  block_.reserve(block_bytes);
  if (sorted_) return sorted_->read_at(block_start_ * row_bytes_, {block_.extend(block_bytes), block_bytes});
  const uint64_t run_bytes = rows_ * value_bytes_;
  Buffer spread;
  for (uint64_t run = 0; run < runs_; run += runs_per_read_) {
    const uint64_t offset = source_.place.offset + source_.header_bytes + run * run_bytes + block_start_ * value_bytes_;
    const uint64_t count = std::min(runs_per_read_, runs_ - run);
    const uint64_t spread_bytes = (count - 1) * run_bytes + part_bytes;
    file_.mark(offset);
    if (spread_bytes == count * part_bytes) {
      file_.read_at(offset, {block_.extend(spread_bytes), spread_bytes});
      continue;
    }
    spread.resize(spread_bytes);
    file_.read_at(offset, {spread.data(), spread_bytes});
    gather_parts(spread.bytes(), run_bytes, part_bytes, block_);
  }
}

void FortranRows::next(Buffer& out) {
  if (next_row_ == block_end_) load_block();
  const uint64_t wanted = std::max({cached_bytes / row_bytes_, cache_line_bytes / value_bytes_, uint64_t{1}});
  const uint64_t rows = std::min(wanted, block_end_ - next_row_);
  out.clear();
  transpose({.from = block_.data() + (next_row_ - block_start_) * value_bytes_,
             .run_bytes = (block_end_ - block_start_) * value_bytes_,
             .runs = runs_,
             .rows = rows,
             .row_shape = source_.array.row_shape(),
             .value_bytes = value_bytes_,
             .to = out.extend(rows * row_bytes_)});
  next_row_ += rows;
}

}  // namespace tensorstash::formats
