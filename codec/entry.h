#pragma once

#include <optional>

#include "codec/bytes.h"

namespace tensorstash {

/// A segment is a run of entries: a checksum, a varint that gives the length and the type, and a body.
enum class EntryType : uint8_t {
  record,      ///< An element's index and shapes, then its only chunk or the sizes of its chunks.
  chunk,       ///< One chunk of a large element. They come before their record.
  definition,  ///< A schema, layout or filter plan.
  contents,    ///< Where a closed segment's records are.
};

/// A longer body is not worth moving to save a byte or two, so its varint is padded instead. Part of the file format.
constexpr size_t short_body_bytes_max = 8192;

/// A checksum is mixed with a key, which ties the entry to its place. It is the segment's salt, except for chunks.
uint64_t chunk_key(uint64_t salt, uint64_t index, uint64_t ordinal);

struct Entry {
  EntryType type = EntryType::record;
  Bytes whole;
  Bytes body;

  /// Finds an entry's bounds and checks nothing else. Gives nothing if it runs past the end of `bytes`.
  static std::optional<Entry> at(Bytes bytes);
  /// As `at`, and advances. Throws DataLoss unless an entry of this type is there.
  static Entry take(ByteReader& in, EntryType expected);

  /// Whether its varint has the width that a writer gives it, which few stray bytes have if it is long.
  bool is_as_written() const;
  bool checksum_holds(uint64_t key) const;
  /// Throws DataLoss unless the checksum holds.
  void verify(uint64_t key) const;
};

/// Starts an entry at the end of `out`. Append its body, then pass the result to `finish_entry`.
size_t begin_entry(Buffer& out);
void finish_entry(Buffer& out, size_t start, EntryType type, uint64_t key);

}  // namespace tensorstash
