#include "codec/filters/pipeline.h"

#include <cfenv>

#include "codec/fail.h"
#include "codec/filters/lane_reader.h"
#include "codec/filters/table.h"
#include "codec/limits.h"

namespace tensorstash {
namespace filters {
namespace {

using enum ValueMap::Kind;

/// The size of a tile's lanes. Streamed stores hold the processor up less if they come in short bursts.
constexpr size_t cached_tile_bytes = 4 * limits::KiB;
constexpr size_t streamed_tile_bytes = 2 * limits::KiB;
/// Below this, waiting for streamed stores to finish costs more than they save.
constexpr size_t streamed_part_bytes_min = 16 * limits::KiB;

/// Rounds to nearest while it lives, whatever mode the program has set.
class NearestRounding {
 public:
  NearestRounding() {
    // Arithmetic asks the vector unit itself; on x86, fegetround asks only the x87.
    const volatile float tiny = 0x1p-60F;
    changed_ = 1 + tiny != 1 - tiny;
    if (!changed_) return;
    std::fegetenv(&saved_);
    std::fesetround(FE_TONEAREST);
  }
  NearestRounding(const NearestRounding&) = delete;
  ~NearestRounding() {
    if (changed_) std::fesetenv(&saved_);
  }

 private:
  bool changed_;
  std::fenv_t saved_;
};

/// Finishes streamed stores, also on a failure, after which the output is written again or reused on any thread.
struct StreamFence {
  /// Null if nothing is streamed.
  const Kernels* kernels;

  ~StreamFence() {
    if (kernels != nullptr) kernels->finish_streams();
  }
};

struct Scratch {
  Buffer bytes;
  Buffer tile;
  Patches patches;
  Table table;
  TableIndex index;

  uint8_t* take(size_t size) {
    bytes.reserve(size);
    return bytes.data();
  }
};

Scratch& thread_scratch() {
  thread_local Scratch scratch;
  return scratch;
}

bool suits(const Plan& plan, const Part& part) {
  return value_bytes(part.dtype) == plan.map.value_bytes && part.size_bytes > 0 &&
         part.size_bytes <= limits::chunk_bytes && (part.size_bytes & (plan.map.value_bytes - 1)) == 0;
}

bool is_raw_bytes(const Plan& plan) {
  return plan.chains.size() == 1 && plan.chains[0][0].kind == Step::Kind::raw && plan.prediction.fold == Fold::none;
}

void write_patches(const Patches& patches, size_t value_bytes, const uint8_t* data, Buffer& out) {
  out.put_varint(patches.positions.size());
  size_t previous = 0;
  for (const size_t position : patches.positions) {
    out.put_varint(position - std::exchange(previous, position));
  }
  for (const size_t position : patches.positions) out.put({data + position * value_bytes, value_bytes});
}

/// The patches of a part, which come before its lanes and are applied after them.
class PatchReader {
 public:
  PatchReader(ByteReader& in, size_t count, size_t value_bytes) {
    size_t patches = in.varint(count, "the number of patches");
    if (patches == 0) return;
    gaps_ = in;
    const size_t size = patches * value_bytes;
    while (patches-- > 0) in.varint();
    values_ = in.take(size);
  }

  void apply(size_t count, size_t value_bytes, uint8_t* out) {
    size_t position = 0;
    for (size_t i = 0; i < values_.size(); i += value_bytes) {
      position += gaps_.varint(count - 1 - position, "the distance to a patch");
      std::memcpy(out + position * value_bytes, &values_[i], value_bytes);
    }
  }

 private:
  ByteReader gaps_{{}};
  Bytes values_;
};

bool index_own_table(const Kernels& kernels, const ValueMap& map, const Part& part, const uint8_t* data, uint8_t* lanes,
                     Buffer& out) {
  const size_t channels = extent_of(part, map.channel_axis);
  if (channels > Table::channels_max) return false;
  auto& [bytes, tile, patches, table, index] = thread_scratch();
  table.reset(map.value_bytes, channels);
  index.rebuild(table);
  if (!index.learn(table, part, map.channel_axis, data)) return false;
  table.sort(part.dtype);
  index.rebuild(table);
  if (!index.find(kernels, table, part, map.channel_axis, data, lanes, patches)) return false;
  table.write(out);
  return true;
}

bool write_lanes(const Kernels& kernels, const Plan& plan, const Part& part, const uint8_t* data, Buffer& out) {
  const size_t count = value_count(part);
  const size_t lane_bytes = plan.map.lane_bytes;
  const size_t pitch = padded(count);
  uint8_t* const first = thread_scratch().take(2 * lane_bytes * pitch + chain_scratch_bytes(count));
  uint8_t* const second = first + lane_bytes * pitch;
  const uint8_t* lanes = map_values(kernels, plan.map, part, data, second, out);
  if (lanes == nullptr) return false;
  if (plan.lane_codec != Codec::none) {
    put_compressed(plan.lane_codec, {lanes, count * lane_bytes}, out);
    return true;
  }
  lanes = predict(kernels.lanes(lane_bytes), plan.prediction, part, lanes, {first, second});
  if (lane_bytes > 1 || plan.prediction.fold != Fold::none) {
    uint8_t* planes = lanes == first ? second : first;
    kernels.lanes(lane_bytes).split(plan.prediction.fold, lanes, count, planes, pitch);
    lanes = planes;
  }
  for (size_t k = 0; k < lane_bytes; ++k) {
    encode_chain(kernels, plan.chains[k].data(), {lanes + k * pitch, count}, out, second + lane_bytes * pitch);
  }
  return true;
}

/// Reads the lanes and writes their values. `values` is the table, for the maps that have one.
[[gnu::flatten]] void read_values(const Plan& plan, const Part& part, const Table* values, ByteReader& in, uint8_t* out,
                                  Stores stores) {
  const Kernels& vector = kernels();
  const ValueMap& map = plan.map;
  // Labels, mostly, which cost more to set up for than to read.
  if (part.size_bytes == map.value_bytes && map.kind == narrow && is_raw_bytes(plan)) {
    return vector.lanes(1).widen(map, in.take(1).data(), 1, out);
  }
  Scratch& scratch = thread_scratch();
  const bool streams = stores == Stores::streamed && part.size_bytes >= streamed_part_bytes_min;
  const size_t tile_lanes = (streams ? streamed_tile_bytes : cached_tile_bytes) >> std::countr_zero(map.lane_bytes);
  if (streams) scratch.tile.reserve(tile_lanes * map.value_bytes);
  LaneReader reader(vector, plan, part, in, map.kind == identity && !streams ? out : nullptr, tile_lanes,
                    scratch.bytes);
  const StreamFence fence{streams ? &vector : nullptr};
  for (size_t first = 0, all = value_count(part); first < all; first += tile_lanes) {
    const uint8_t* lanes = reader.tile_at(first);
    const size_t count = std::min(tile_lanes, all - first);
    const size_t offset = first * map.value_bytes;
    const Part tile{part.dtype, part.shape, part.offset_bytes + offset, count * map.value_bytes};
    uint8_t* const to = streams ? scratch.tile.data() : out + offset;
    if (values != nullptr) {
      values->look_up(vector, tile, map.channel_axis, lanes, to);
    } else if (map.kind != identity) {
      vector.lanes(map.lane_bytes).widen(map, lanes, count, to);
    }
    if (streams) vector.stream(map.kind == identity ? lanes : to, tile.size_bytes, out + offset);
  }
}

}  // namespace

const uint8_t* map_values(const Kernels& kernels, const ValueMap& map, const Part& part, const uint8_t* data,
                          uint8_t* lanes, Buffer& out) {
  if (map.kind == identity) return data;
  const size_t count = value_count(part);
  Patches& patches = thread_scratch().patches;
  patches.positions.clear();
  patches.most = map.patches_max(count);
  bool mapped = false;
  if (map.kind == own_table) {
    mapped = index_own_table(kernels, map, part, data, lanes, out);
  } else if (map.kind == table) {
    mapped = map.table->index().find(kernels, map.table->table(), part, map.channel_axis, data, lanes, patches);
  } else {
    const NearestRounding rounding;
    mapped = kernels.lanes(map.lane_bytes).narrow(map, data, count, lanes, patches);
  }
  if (!mapped) return nullptr;
  if (map.has_patches()) write_patches(patches, map.value_bytes, data, out);
  return lanes;
}

const uint8_t* predict(const LaneKernels& kernels, const Prediction& prediction, const Part& part, const uint8_t* lanes,
                       std::array<uint8_t*, 2> turns) {
  const size_t planes = planes_of(prediction, part);
  const auto pass = [&](auto kernel, size_t parameter) {
    kernel(parameter, lanes, value_count(part), turns[0]);
    lanes = turns[0];
    std::swap(turns[0], turns[1]);
  };
  if (planes > 1) pass(kernels.deinterleave, planes);
  for (const size_t axes : prediction.deltas) pass(kernels.delta, delta_stride(part, axes, planes));
  return lanes;
}

}  // namespace filters

using namespace filters;

bool apply_plan(const Plan& plan, const Part& part, const uint8_t* data, Buffer& out) {
  if (!suits(plan, part)) return false;
  const size_t start = out.size();
  if (!write_lanes(kernels(), plan, part, data, out)) return false;
  if (out.size() - start < part.size_bytes) return true;
  out.resize(start);
  return false;
}

void undo_plan(const Plan& plan, const Part& part, ByteReader& in, uint8_t* out, Stores stores) {
  const ValueMap& map = plan.map;
  if (!suits(plan, part)) {
    fail(Code::data_loss, "filters for values of {} bytes cannot give {} bytes of {}", map.value_bytes, part.size_bytes,
         name_of(part.dtype));
  }
  const auto read = [&](const Table* values) { read_values(plan, part, values, in, out, stores); };
  if (map.kind == own_table) {
    Table& own = thread_scratch().table;
    own.read(map.value_bytes, in);
    return read(&own);
  }
  if (!map.has_patches()) return read(nullptr);
  PatchReader patches(in, value_count(part), map.value_bytes);
  if (map.kind == table) {
    read(&map.table->table());
  } else {
    const NearestRounding rounding;
    read(nullptr);
  }
  patches.apply(value_count(part), map.value_bytes, out);
}

}  // namespace tensorstash
