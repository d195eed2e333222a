#pragma once

#include "client/formats/array_stream.h"

namespace tensorstash::formats {

/// Whether its values lie otherwise than in C order.
bool needs_transposing(const StoredArray& array);

/// Gives the rows of an array in Fortran order, in C order.
///
/// Such an array is a series of *runs*, each of which has one value of every row. A *block* is the part of every run
/// that belongs to some neighbouring rows. Blocks come straight from the file if those parts are worth a read each, or
/// if there are so few blocks that each is worth a pass over the file. Otherwise one pass sorts the array into blocks,
/// in a temporary file.
class FortranRows {
 public:
  /// Holds a few times `budget_bytes`, or a few rows if those are larger.
  FortranRows(InputFile& file, const FileArray& source, uint64_t budget_bytes);

  /// Replaces `out` with the next rows: one at least.
  void next(Buffer& out);

 private:
  void sort_into_blocks(ArrayStream& in, uint64_t budget_bytes);
  void load_block();

  InputFile& file_;
  const FileArray& source_;
  uint64_t rows_;
  uint64_t value_bytes_;
  uint64_t row_bytes_;
  uint64_t runs_;
  uint64_t block_rows_;
  uint64_t runs_per_read_ = 1;
  std::optional<InputFile> sorted_;

  Buffer block_;
  uint64_t block_start_ = 0;
  uint64_t block_end_ = 0;
  uint64_t next_row_ = 0;
};

}  // namespace tensorstash::formats
