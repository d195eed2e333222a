#pragma once

#include "codec/limits.h"
#include "daemon/store/manifest_file.h"

// A version lies in a remote as pieces: its index, cut up, and then its segments as they are. Beside each piece lie its
// sums, a hash for each block, so that any part of it can be fetched and verified.

namespace tensorstash::daemon {

/// Both are part of the format.
constexpr uint64_t block_bytes = 64 * limits::KiB;
constexpr uint64_t index_piece_bytes = 256 * limits::MiB;

constexpr std::string_view sums_suffix = ".sums";

struct Piece {
  std::string object;
  /// Where it lies in a version's folder.
  std::string file;
  uint64_t file_offset = 0;
  uint64_t size = 0;
  /// Null for a piece of the index. It points into the manifest.
  const Manifest::Segment* segment = nullptr;

  std::string sums_object() const { return object + std::string(sums_suffix); }
};

uint32_t index_piece_count(const Manifest& manifest);
inline uint32_t piece_count(const Manifest& manifest) { return index_piece_count(manifest) + manifest.segments_size(); }
/// The manifest must have its id.
Piece piece_of(const Manifest& manifest, uint32_t number);

/// One piece's hashes.
class Sums {
 public:
  static std::string make(const Piece& piece, Bytes content);
  /// Gives nothing if they are damaged or another piece's.
  static std::optional<Sums> parse(const Piece& piece, std::string file);

  const std::string& file() const { return file_; }
  /// `offset` is the start of a block, and `bytes` end with one or with the piece.
  bool hold_for(uint64_t offset, Bytes bytes) const;

 private:
  std::string file_;
  size_t first_hash_ = 0;
};

}  // namespace tensorstash::daemon
