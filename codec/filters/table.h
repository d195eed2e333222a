#pragma once

#include <mutex>

#include "codec/filters/geometry.h"
#include "codec/filters/kernels.h"

namespace tensorstash::filters {

/// Up to 256 values for each channel. A part's channel is its index along one axis, where 1 is the last and 0 none.
class Table {
 public:
  static constexpr size_t capacity = 256;
  static constexpr size_t channels_max = 16;

  Table() = default;
  Table(size_t value_bytes, size_t channels) { reset(value_bytes, channels); }
  void reset(size_t value_bytes, size_t channels);

  size_t value_bytes() const { return value_bytes_; }
  size_t channels() const { return sizes_.size(); }
  size_t size(size_t channel) const { return sizes_[channel]; }
  size_t total_size() const;
  /// All `capacity` entries; those past the size are zero.
  const uint8_t* values(size_t channel) const { return values_.data() + channel * capacity * value_bytes_; }

  /// Takes the value from the low bytes. The channel must have room.
  void add(size_t channel, uint64_t value);
  /// Puts each channel in rising order, so that near values get near indices.
  void sort(DType dtype);

  void write(Buffer& out) const;
  void read(size_t value_bytes, ByteReader& in);

  /// Writes the part's values. Throws DataLoss if it has another number of channels.
  void look_up(const Kernels& kernels, const Part& part, size_t axis, const uint8_t* indices, uint8_t* out) const;

 private:
  size_t value_bytes_ = 0;
  std::vector<uint16_t> sizes_;
  std::vector<uint8_t> values_;
};

/// Finds values in a table by hashing. Every call takes the table that it was built for.
class TableIndex {
 public:
  TableIndex() = default;
  explicit TableIndex(const Table& table) { rebuild(table); }
  void rebuild(const Table& table);
  /// Makes `find` quicker, for a table that no longer changes. Worth it only if that serves many parts.
  void settle(const Table& table);

  /// Writes the index of each of the part's values. Returns false if the channels differ or too many are missing.
  bool find(const Kernels& kernels, const Table& table, const Part& part, size_t axis, const uint8_t* data,
            uint8_t* indices, Patches& missing) const;
  /// Adds the values that `table` lacks. Returns false if the channels differ or one overflows.
  bool learn(Table& table, const Part& part, size_t axis, const uint8_t* data);

 private:
  std::vector<uint64_t> multipliers_;
  /// Open addressing over the indices. 0 marks a free slot, which is also where a search finds a channel's first value.
  std::vector<uint8_t> slots_;
  /// By channel, once it has settled.
  std::vector<PerfectHash> hashes_;
};

/// A plan's table. Its index is built at the first use, so readers never pay for one.
class SharedTable {
 public:
  explicit SharedTable(Table table) : table_(std::move(table)) {}

  const Table& table() const { return table_; }
  const TableIndex& index() const {
    std::call_once(built_, [this] {
      index_.rebuild(table_);
      index_.settle(table_);
    });
    return index_;
  }

 private:
  Table table_;
  mutable std::once_flag built_;
  mutable TableIndex index_;
};

}  // namespace tensorstash::filters
