#include "codec/filters/table.h"

#include <numeric>

#include "codec/fail.h"

namespace tensorstash::filters {
namespace {

/// Sparse enough that a few tries find a multiplier with no collision, after which lookups never mispredict.
constexpr unsigned slot_bits = 14;
constexpr size_t slot_count = size_t{1} << slot_bits;
constexpr uint64_t first_multiplier = 0x9e37'79b9'7f4a'7c15;
constexpr int multiplier_tries = 24;

/// Values `begin`, `begin + step` and so on before `end`, which all belong to `channel`.
struct Run {
  size_t channel, begin, end, step;
};

/// Visits all of a part's values in runs, until `body` returns false.
template <typename Body>
bool for_each_run(const Part& part, size_t axis, Body body) {
  const size_t count = value_count(part);
  const size_t channels = extent_of(part, axis);
  if (channels == 1) return body(Run{0, 0, count, 1});
  const size_t length = span_of(part, axis - 1);
  const uint64_t first = part.offset_bytes / value_bytes(part.dtype);
  if (length == 1) {
    const size_t tile = 1024 * channels;
    for (size_t start = 0; start < count; start += tile) {
      for (size_t i = start; i < std::min(start + channels, count); ++i) {
        if (!body(Run{(first + i) % channels, i, std::min(start + tile, count), channels})) return false;
      }
    }
    return true;
  }
  size_t channel = first / length % channels;
  for (size_t begin = 0, end = length - first % length; begin < count; begin = end, end += length) {
    if (!body(Run{channel, begin, std::min(end, count), 1})) return false;
    if (++channel == channels) channel = 0;
  }
  return true;
}

/// One channel of a table and its index.
template <typename Value>
struct Finder {
  const uint8_t* values;
  const uint8_t* slots;
  uint64_t multiplier;

  size_t home(Value value) const { return (value * multiplier) >> (64 - slot_bits); }
  Value at(size_t index) const { return load<Value>(values + index * sizeof(Value)); }
  /// The slot that holds `value`, or else the free one that would.
  size_t probe(Value value) const {
    size_t slot = home(value);
    while (slots[slot] != 0 && at(slots[slot]) != value) slot = (slot + 1) % slot_count;
    return slot;
  }

  /// Writes the indices of the run's values from `begin` to `end`. Returns false if too many are missing.
  bool find_each(Run run, size_t begin, size_t end, const uint8_t* data, uint8_t* indices, Patches& missing) const {
    const Finder own = *this;  // A copy, which stores to `indices` cannot alias.
#pragma GCC unroll 4
    for (size_t i = begin; i < end; i += run.step) {
      const auto value = load<Value>(data + i * sizeof(Value));
      size_t index = own.slots[own.home(value)];
      if (own.at(index) != value) [[unlikely]] {
        index = own.slots[own.probe(value)];
        if (own.at(index) != value) {
          if (!missing.add(i)) return false;
          if (i > run.begin) index = indices[i - run.step];  // Any index will do, and this one predicts well.
        }
      }
      indices[i] = static_cast<uint8_t>(index);
    }
    return true;
  }
};

/// Bits that compare as the values do.
template <typename Value>
Value ordered(Value value, DTypeClass type_class) {
  constexpr Value sign = Value{1} << (8 * sizeof(Value) - 1);
  if (type_class == DTypeClass::unsigned_integer) return value;
  return static_cast<Value>(type_class == DTypeClass::signed_integer || value < sign ? value ^ sign : ~value);
}

}  // namespace

void Table::reset(size_t value_bytes, size_t channels) {
  value_bytes_ = value_bytes;
  sizes_.assign(channels, 0);
  values_.assign(channels * capacity * value_bytes, 0);
}

size_t Table::total_size() const { return std::accumulate(sizes_.begin(), sizes_.end(), size_t{0}); }

void Table::add(size_t channel, uint64_t value) {
  std::memcpy(&values_[(channel * capacity + sizes_[channel]++) * value_bytes_], &value, value_bytes_);
}

void Table::sort(DType dtype) {
  std::vector<std::pair<uint64_t, uint64_t>> keyed;
  for (size_t channel = 0; channel < channels(); ++channel) {
    keyed.clear();
    with_unsigned(value_bytes_, [&]<typename Value>(Value) {
      for (size_t i = 0; i < size(channel); ++i) {
        const auto value = load<Value>(values(channel) + i * sizeof(Value));
        keyed.emplace_back(ordered(value, traits_of(dtype).type_class), value);
      }
    });
    std::sort(keyed.begin(), keyed.end());
    sizes_[channel] = 0;
    for (const auto& [key, value] : keyed) add(channel, value);
  }
}

void Table::write(Buffer& out) const {
  out.put_varint(channels());
  for (size_t channel = 0; channel < channels(); ++channel) {
    out.put_varint(size(channel));
    out.put({values(channel), size(channel) * value_bytes_});
  }
}

void Table::read(size_t value_bytes, ByteReader& in) {
  reset(value_bytes, in.varint(channels_max, "a table's number of channels"));
  for (size_t channel = 0; channel < channels(); ++channel) {
    sizes_[channel] = static_cast<uint16_t>(in.varint(capacity, "a table's size"));
    const Bytes entries = in.take(size(channel) * value_bytes);
    std::copy(entries.begin(), entries.end(), &values_[channel * capacity * value_bytes]);
  }
}

void Table::look_up(const Kernels& kernels, const Part& part, size_t axis, const uint8_t* indices, uint8_t* out) const {
  if (extent_of(part, axis) != channels()) {
    fail(Code::data_loss, "a table has {} channels, but its field has {}", channels(), extent_of(part, axis));
  }
  with_unsigned(value_bytes_, [&]<typename Value>(Value) {
    for_each_run(part, axis, [&](Run run) {
      const uint8_t* table = values(run.channel);
      const uint8_t* from = indices;
      uint8_t* to = out;
      size_t i = run.begin;
      if (run.step == 1 && run.end - i >= capacity) {
        i += kernels.lanes(sizeof(Value)).look_up(table, from + i, run.end - i, to + i * sizeof(Value));
      }
#pragma GCC unroll 4
      for (; i < run.end; i += run.step) store(load<Value>(table + from[i] * sizeof(Value)), to + i * sizeof(Value));
      return true;
    });
  });
}

void TableIndex::rebuild(const Table& table) {
  multipliers_.assign(table.channels(), first_multiplier);
  slots_.assign(table.channels() * slot_count, 0);
  hashes_.clear();
  with_unsigned(table.value_bytes(), [&]<typename Value>(Value) {
    for (size_t channel = 0; channel < table.channels(); ++channel) {
      uint8_t* slots = &slots_[channel * slot_count];
      for (int tries = 1;; ++tries) {
        const Finder<Value> finder{table.values(channel), slots, multipliers_[channel]};
        bool collided = false;
        for (size_t i = 1; i < table.size(channel); ++i) {
          const size_t slot = finder.probe(finder.at(i));
          collided |= slot != finder.home(finder.at(i)) || slot == finder.home(finder.at(0));
          slots[slot] = static_cast<uint8_t>(i);
        }
        if (!collided || tries == multiplier_tries) break;
        std::memset(slots, 0, slot_count);
        multipliers_[channel] *= first_multiplier;
      }
    }
  });
}

void TableIndex::settle(const Table& table) {
  if (table.value_bytes() != 2 && table.value_bytes() != 4) return;
  for (size_t channel = 0; channel < table.channels(); ++channel) {
    std::vector<uint32_t> keys(table.size(channel));
    for (size_t i = 0; i < keys.size(); ++i) {
      std::memcpy(&keys[i], table.values(channel) + i * table.value_bytes(), table.value_bytes());
    }
    const std::optional<PerfectHash> hash = PerfectHash::of(keys, table.value_bytes());
    if (!hash) return hashes_.clear();
    hashes_.push_back(*hash);
  }
}

bool TableIndex::find(const Kernels& kernels, const Table& table, const Part& part, size_t axis, const uint8_t* data,
                      uint8_t* indices, Patches& missing) const {
  if (extent_of(part, axis) != table.channels()) return false;
  constexpr size_t by_hand = 128;
  const auto find_many = hashes_.empty() ? nullptr : kernels.lanes(table.value_bytes()).find;
  const bool found = with_unsigned(table.value_bytes(), [&]<typename Value>(Value) {
    return for_each_run(part, axis, [&](Run run) {
      const Finder<Value> finder{table.values(run.channel), &slots_[run.channel * slot_count],
                                 multipliers_[run.channel]};
      size_t i = run.begin;
      // The kernel stops where a value is missing, and plain code takes it past that.
      for (; find_many != nullptr && run.step == 1 && run.end - i >= Table::capacity; i += by_hand) {
        i += find_many(hashes_[run.channel], finder.values, data + i * sizeof(Value), run.end - i, indices + i);
        if (run.end - i < by_hand) break;
        if (!finder.find_each(run, i, i + by_hand, data, indices, missing)) return false;
      }
      return finder.find_each(run, i, run.end, data, indices, missing);
    });
  });
  if (found && table.channels() > 1) std::sort(missing.positions.begin(), missing.positions.end());
  return found;
}

bool TableIndex::learn(Table& table, const Part& part, size_t axis, const uint8_t* data) {
  if (extent_of(part, axis) != table.channels()) return false;
  return with_unsigned(table.value_bytes(), [&]<typename Value>(Value) {
    return for_each_run(part, axis, [&](Run run) {
      uint8_t* slots = &slots_[run.channel * slot_count];
      const Finder<Value> finder{table.values(run.channel), slots, multipliers_[run.channel]};
      const uint8_t* from = data;
      if (table.size(run.channel) == 0) table.add(run.channel, load<Value>(from + run.begin * sizeof(Value)));
      for (size_t i = run.begin; i < run.end; i += run.step) {
        const auto value = load<Value>(from + i * sizeof(Value));
        if (finder.at(slots[finder.home(value)]) == value) [[likely]]
          continue;
        const size_t slot = finder.probe(value);
        if (finder.at(slots[slot]) == value) continue;
        if (table.size(run.channel) == Table::capacity) return false;
        slots[slot] = static_cast<uint8_t>(table.size(run.channel));
        table.add(run.channel, value);
      }
      return true;
    });
  });
}

}  // namespace tensorstash::filters
