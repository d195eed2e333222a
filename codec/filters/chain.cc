#include "codec/filters/chain.h"

#include "codec/compressor.h"
#include "codec/fail.h"

namespace tensorstash::filters {
using enum Step::Kind;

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
  const auto put_count = [&](size_t handed_on) {
    if (count >= counted_stream_bytes_min) out.put_varint(handed_on);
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
      put_count(escaped);
      return hand_on(escapes);
    }
    case bucket: {
      uint8_t* lows = scratch + padded(count);
      const size_t highs =
          kernels.partition(step->width, stream.data(), count, out.extend(bytes_for(count)), lows, scratch);
      put_count(highs);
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
      return put_compressed(step->codec(), stream, out);
  }
}

}  // namespace tensorstash::filters
