#include "codec/filters/chain.h"

#include "codec/compressor.h"
#include "codec/fail.h"

namespace tensorstash::filters {
namespace {

using enum Step::Kind;

constexpr size_t bytes_for(size_t bits) { return (bits + 7) / 8; }
Codec codec_of(const Step& step) { return step.kind == snappy ? Codec::snappy : Codec::zstd; }

}  // namespace

void put_compressed(Codec codec, Bytes stream, Buffer& out) {
  thread_local Buffer compressed;
  compressed.clear();
  compress(codec, {&stream, 1}, compressed);
  const bool smaller = compressed.size() < stream.size();
  out.put_varint(smaller ? compressed.size() : 0);
  out.put(smaller ? compressed.bytes() : stream);
}

const uint8_t* take_compressed(Codec codec, ByteReader& in, MutableBytes out) {
  const Bytes compressed = in.sized();
  if (compressed.empty()) return in.take(out.size()).data();
  decompress(codec, compressed, {&out, 1});
  return out.data();
}

Step Step::ranking(Bytes leading) {
  Step step{rank, 0, {leading.begin(), leading.end()}, std::vector<uint8_t>(256)};
  std::array<bool, 256> leads{};
  for (const uint8_t symbol : leading) leads[symbol] = true;
  for (size_t symbol = 0; symbol < 256; ++symbol) {
    if (!leads[symbol]) step.symbols.push_back(static_cast<uint8_t>(symbol));
  }
  if (step.symbols.size() != 256) fail(Code::data_loss, "a filter ranks a byte twice");
  for (size_t i = 0; i < 256; ++i) step.ranks[step.symbols[i]] = static_cast<uint8_t>(i);
  return step;
}

void encode_chain(const Kernels& kernels, const Step* step, Bytes stream, Buffer& out, uint8_t* scratch) {
  const size_t count = stream.size();
  if (count == 0) return;
  const auto room = [&](size_t size) { return std::exchange(scratch, scratch + padded(size)); };
  const auto hand_on = [&](Bytes next) { encode_chain(kernels, step + 1, next, out, scratch); };
  const auto put_side = [&](Bytes side) {
    if (step->side.empty()) return out.put(side);
    encode_chain(kernels, step->side.data(), side, out, scratch);
  };
  switch (step->kind) {
    case rank:
      kernels.translate(step->ranks.data(), stream.data(), count, scratch);
      return hand_on({room(count), count});
    case delta:
      kernels.lanes(1).delta(1, stream.data(), count, scratch);
      return hand_on({room(count), count});
    case tier: {
      const size_t size = bytes_for(count * step->width);
      uint8_t* packed = step->side.empty() ? out.extend(size) : room(size);
      const size_t escaped = kernels.pack_bits(step->width, stream.data(), count, packed, scratch);
      const Bytes escapes(room(escaped), escaped);
      if (!step->side.empty()) put_side({packed, size});
      return hand_on(escapes);
    }
    case bucket: {
      uint8_t* lows = scratch + padded(count);
      const size_t highs =
          kernels.partition(step->width, stream.data(), count, out.extend(bytes_for(count)), lows, scratch);
      kernels.pack_bits(step->width, lows, count - highs, out.extend(bytes_for((count - highs) * step->width)),
                        nullptr);
      return hand_on({room(highs), highs});
    }
    case groups: {
      uint8_t* widths = room(bytes_for(count));
      uint8_t* tops = room(bytes_for(count));
      const GroupSizes sizes = kernels.pack_groups(stream.data(), count, widths, tops, scratch);
      const Bytes lower(room(sizes.lower), sizes.lower);
      hand_on({widths, bytes_for(count)});
      put_side({tops, sizes.tops});
      return out.put(lower);
    }
    case trim: {
      const size_t kept = kernels.before_run(stream.data(), count);
      out.put_varint(count - kept);
      out.put_fixed(stream.back());
      return hand_on(stream.first(kept));
    }
    case raw:
      return out.put(stream);
    case bits: {
      const unsigned width = kernels.width_of(stream.data(), count);
      out.put_fixed(static_cast<uint8_t>(width));
      if (width == 8) return out.put(stream);
      if (width > 0) kernels.pack_bits(width, stream.data(), count, out.extend(bytes_for(count * width)), nullptr);
      return;
    }
    case snappy:
    case zstd:
      return put_compressed(codec_of(*step), stream, out);
  }
}

const uint8_t* decode_chain(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* out,
                            uint8_t* scratch) {
  if (count == 0) return out;
  const auto room = [&](size_t size) { return std::exchange(scratch, scratch + padded(size)); };
  const auto read = [&](const Step* first, size_t size) -> Bytes {
    if (first == nullptr || first->kind == raw) return in.take(size);
    uint8_t* target = room(size);
    return {decode_chain(kernels, first, size, in, target, scratch), size};
  };
  const auto read_in_place = [&](size_t size) { return decode_chain(kernels, step + 1, size, in, out, scratch); };
  const Step* side = step->side.empty() ? nullptr : step->side.data();
  switch (step->kind) {
    case rank:
      kernels.translate(step->symbols.data(), read_in_place(count), count, out);
      break;
    case delta:
      kernels.lanes(1).undelta(1, read_in_place(count), count, out);
      break;
    case tier: {
      const uint8_t* packed = read(side, bytes_for(count * step->width)).data();
      const Bytes escapes = read(step + 1, kernels.count_escapes(step->width, packed, count));
      kernels.unpack_bits(step->width, packed, count, escapes, out);
      break;
    }
    case bucket: {
      const uint8_t* flags = in.take(bytes_for(count)).data();
      const size_t low_count = count - kernels.count_escapes(1, flags, count);
      uint8_t* lows = room(low_count);
      kernels.unpack_bits(step->width, in.take(bytes_for(low_count * step->width)).data(), low_count, {}, lows);
      kernels.merge(step->width, flags, {lows, low_count}, read(step + 1, count - low_count), count, out);
      break;
    }
    case groups: {
      const Bytes widths = read(step + 1, bytes_for(count));
      const GroupSizes sizes = kernels.measure_groups(widths);
      const Bytes tops = read(side, sizes.tops);
      kernels.unpack_groups(widths.data(), tops, in.take(sizes.lower), count, out);
      break;
    }
    case trim: {
      const size_t kept = count - in.varint(count, "the length of a run");
      const auto last = in.fixed<uint8_t>();
      const uint8_t* start = read_in_place(kept);
      if (start != out) std::memcpy(out, start, kept);
      std::memset(out + kept, last, count - kept);
      break;
    }
    case raw:
      return in.take(count).data();
    case bits: {
      const auto width = static_cast<unsigned>(in.varint(8, "a bit width"));
      const uint8_t* packed = in.take(bytes_for(count * width)).data();
      if (width == 8) return packed;
      if (width == 0) std::memset(out, 0, count);
      if (width > 0) kernels.unpack_bits(width, packed, count, {}, out);
      break;
    }
    case snappy:
    case zstd:
      return take_compressed(codec_of(*step), in, {out, count});
  }
  return out;
}

}  // namespace tensorstash::filters
