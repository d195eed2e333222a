#include "codec/filters/chain.h"

#include "codec/compressor.h"
#include "codec/fail.h"

namespace tensorstash::filters {
namespace {

using enum Step::Kind;

constexpr size_t bytes_for(size_t bits) { return (bits + 7) / 8; }
Codec codec_of(const Step& step) { return step.kind == snappy ? Codec::snappy : Codec::zstd; }

/// A size of 0 stands for a stream that the codec could not shrink.
[[gnu::noinline]] void put_compressed(Codec codec, Bytes stream, Buffer& out) {
  thread_local Buffer compressed;
  compressed.clear();
  compress(codec, {&stream, 1}, compressed);
  const bool smaller = compressed.size() < stream.size();
  out.put_varint(smaller ? compressed.size() : 0);
  out.put(smaller ? compressed.bytes() : stream);
}

}  // namespace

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
  const auto hand_on = [&](size_t size) {
    encode_chain(kernels, step + 1, {scratch, size}, out, scratch + padded(size));
  };
  switch (step->kind) {
    case rank:
      kernels.translate(step->ranks.data(), stream.data(), count, scratch);
      return hand_on(count);
    case tier: {
      uint8_t* packed = out.extend(bytes_for(count * step->width));
      return hand_on(kernels.pack_bits(step->width, stream.data(), count, packed, scratch));
    }
    case groups: {
      uint8_t* packed = scratch + padded(count / 8);
      const size_t size = kernels.pack_groups(stream.data(), count, scratch, packed);
      encode_chain(kernels, step + 1, {scratch, bytes_for(count)}, out, packed + padded(count));
      return out.put({packed, size});
    }
    case trim: {
      const size_t kept = kernels.before_run(stream.data(), count);
      out.put_varint(count - kept);
      out.put_fixed(stream.back());
      return encode_chain(kernels, step + 1, stream.first(kept), out, scratch);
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
                            uint8_t* spare) {
  if (count == 0) return out;
  const auto handed_on = [&](size_t size) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the two buffers take turns.
    return step[1].kind == raw ? in.take(size).data() : decode_chain(kernels, step + 1, size, in, spare, out);
  };
  switch (step->kind) {
    case rank:
      kernels.translate(step->symbols.data(), handed_on(count), count, out);
      break;
    case tier: {
      const uint8_t* packed = in.take(bytes_for(count * step->width)).data();
      const size_t escaped = kernels.count_escapes(step->width, packed, count);
      kernels.unpack_bits(step->width, packed, count, {handed_on(escaped), escaped}, out);
      break;
    }
    case groups: {
      const uint8_t* widths = handed_on(bytes_for(count));
      in.take(kernels.unpack_groups(widths, in.rest(), count, out));
      break;
    }
    case trim: {
      const size_t kept = count - in.varint(count, "the length of a run");
      const auto last = in.fixed<uint8_t>();
      const uint8_t* start = decode_chain(kernels, step + 1, kept, in, out, spare);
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
    case zstd: {
      const Bytes compressed = in.sized();
      if (compressed.empty()) return in.take(count).data();
      const MutableBytes target(out, count);
      decompress(codec_of(*step), compressed, {&target, 1});
      break;
    }
  }
  return out;
}

}  // namespace tensorstash::filters
