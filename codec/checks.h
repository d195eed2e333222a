#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/bytes.h"

namespace tensorstash {

/// What an embedding lookup needs of an element's fields, which are named by their paths.
struct SparseCheck {
  /// The numbers are part of the file format.
  enum class Kind : uint8_t { sparse_lengths_sum, embedding_bag };

  Kind kind = Kind::sparse_lengths_sum;
  std::string indices;
  /// What divides the indices into bags: the lengths of a SparseLengthsSum, or the offsets of an EmbeddingBag.
  std::string bags;
  std::optional<std::string> weights;
  uint64_t table_height = 0;
  /// Only for an EmbeddingBag.
  bool include_last_offset = true;

  bool operator==(const SparseCheck&) const = default;
};

constexpr std::string_view name_of(SparseCheck::Kind kind) {
  return kind == SparseCheck::Kind::embedding_bag ? "EmbeddingBag" : "SparseLengthsSum";
}

/// As Python spells it, such as `EmbeddingBag(indices="ids", offsets="starts", table_height=10)`.
std::string describe(const SparseCheck& check);

/// Empty for no checks. Throws OutOfRange past a limit.
std::string serialize_checks(std::span<const SparseCheck> checks);
/// Throws DataLoss if they are malformed, and OutOfRange past a limit.
std::vector<SparseCheck> parse_checks(Bytes serialized);

/// Throws InvalidArgument if it is over 100.
void check_percent(uint64_t percent);

/// True for exactly `percent` of the indices 0 to 99, of 100 to 199, and so on; for index 0 unless `percent` is 0.
constexpr bool is_sampled(uint64_t index, uint32_t percent) {
  // Each hundred has its own phase, so that no rank of a job escapes by writing every other element.
  const uint64_t phase = (index / 100 * 0x9e37'79b9'7f4a'7c15) >> 32;
  return percent == 100 || (index % 100 * percent + phase) % 100 < percent;
}

}  // namespace tensorstash
