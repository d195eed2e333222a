#include "codec/filters/chain_reader.h"

#include "codec/fail.h"

namespace tensorstash::filters {
namespace {

using enum Step::Kind;

/// Returns where the stream lies: at `out`, or within the input.
const uint8_t* read_whole(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* out,
                          uint8_t* scratch) {
  ChainReader reader;
  reader.open(kernels, step, count, in, out, scratch);
  return reader.next(kernels, count, out);
}

[[noreturn]] void fail_count() { fail(Code::data_loss, "a filter hands on another number of values than it declares"); }

}  // namespace

uint8_t* ChainReader::open_steps(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* whole,
                                 uint8_t* scratch) {
  if (step->kind == trim) {
    count -= in.varint(count, "the length of a run");
    run_byte_ = in.fixed<uint8_t>();
    ++step;
  }
  left_ = count;
  if (count == 0) return scratch;
  symbols_ = step->kind == rank ? (step++)->symbols.data() : nullptr;
  kind_ = step->kind;
  width_ = step->width;

  const auto room = [&](size_t size) { return std::exchange(scratch, scratch + padded(size)); };
  const auto read = [&](ByteStream & stream, const Step* first, size_t size) __attribute__((always_inline)) {
    if (first == nullptr || first->kind == raw || size == 0) return stream.take_from(in, size);
    uint8_t* const out = room(size);
    stream.reset(read_whole(kernels, first, size, in, out, scratch), size);
  };
  const auto handed_on = [&](unsigned width) {
    return count >= counted_stream_bytes_min ? in.varint(count, "the number of values that a filter hands on")
                                             : kernels.count_escapes(width, codes_.rest().data(), count);
  };
  const auto give_as_raw = [&](const uint8_t* bytes) {
    kind_ = raw;
    codes_.reset(bytes, count);
  };
  const Step* side = step->side.empty() ? nullptr : step->side.data();
  switch (step->kind) {
    case tier:
      read(codes_, side, bytes_for(count * width_));
      read(upper_, step + 1, handed_on(width_));
      break;
    case bucket: {
      codes_.take_from(in, bytes_for(count));
      const size_t low_count = count - handed_on(1);
      uint8_t* const lows = room(low_count);
      kernels.unpack_bits(width_, in.take(bytes_for(low_count * width_)).data(), low_count, {}, lows);
      lower_.reset(lows, low_count);
      read(upper_, step + 1, count - low_count);
      break;
    }
    case groups: {
      read(codes_, step + 1, bytes_for(count));
      const GroupSizes sizes = kernels.measure_groups(codes_.rest());
      read(upper_, side, sizes.tops);
      lower_.take_from(in, sizes.lower);
      break;
    }
    case bits:
      width_ = static_cast<uint8_t>(in.varint(8, "a bit width"));
      codes_.take_from(in, bytes_for(count * width_));
      if (width_ == 8) kind_ = raw;
      break;
    case raw:
      codes_.take_from(in, count);
      break;
    case delta:
      kernels.lanes(1).undelta(1, read_whole(kernels, step + 1, count, in, whole, scratch), 0, count, whole);
      give_as_raw(whole);
      break;
    case snappy:
    case zstd:
      give_as_raw(take_compressed(step->codec(), in, {whole, count}));
      break;
    case rank:
    case trim:
      give_as_raw(read_whole(kernels, step, count, in, whole, scratch));
  }
  return scratch;
}

uint8_t* ChainReader::unpack(const Kernels& kernels, size_t count, uint8_t* out) {
  const bool is_last = left_ == 0;
  const auto codes = [&](size_t bits_each) { return codes_.advance(bytes_for(count * bits_each)); };
  const auto use = [&](ByteStream& stream, size_t used) {
    if (is_last ? used != stream.rest().size() : used > stream.rest().size()) fail_count();
    if (!is_last) stream.advance(used);
  };
  if (kind_ == tier) {
    use(upper_, kernels.unpack_bits(width_, codes(width_), count, upper_.rest(), out));
  } else if (kind_ == bucket) {
    const size_t highs = kernels.merge(width_, codes(1), lower_.rest(), upper_.rest(), count, out);
    use(upper_, highs);
    use(lower_, count - highs);
  } else if (kind_ == groups) {
    const GroupSizes used = kernels.unpack_groups(codes(1), upper_.rest(), lower_.rest(), count, out);
    if (is_last) return out;
    use(upper_, used.tops);
    use(lower_, used.lower);
  } else if (width_ > 0) {
    kernels.unpack_bits(width_, codes(width_), count, {}, out);
  } else {
    std::memset(out, 0, count);
  }
  return out;
}

}  // namespace tensorstash::filters
