#pragma once

#include "codec/filters/chain.h"
#include "codec/prefetch.h"

namespace tensorstash::filters {

/// Bytes that are read in order. Stored ones come from main memory, and the processor does not look far enough ahead
/// in a stream that is read in bursts, beside others.
class ByteStream {
 public:
  void reset(const uint8_t* start, size_t size) {
    next_ = start;
    size_ = size;
  }
  void take_from(ByteReader& in, size_t size) {
    reset(in.take(size).data(), size);
    if (size > short_bytes_max) prefetch(rest(), 0, ahead_bytes);
  }

  Bytes rest() const { return {next_, size_}; }
  /// Drops the first `count` bytes, and returns where they lie.
  const uint8_t* advance(size_t count) {
    if (count < size_) prefetch(rest(), ahead_bytes, count);
    size_ -= count;
    return std::exchange(next_, next_ + count);
  }

 private:
  static constexpr size_t ahead_bytes = 3072;
  static constexpr size_t short_bytes_max = 1024;

  const uint8_t* next_;
  size_t size_;
};

/// Gives back a chain's stream piece by piece. Only the first step works that way: the streams that it draws on are
/// shorter, and are decoded at the start.
class ChainReader {
 public:
  /// Takes the chain's bytes from `in`. A first step that cannot work in pieces fills `whole`, which has
  /// `padded(count)` bytes. The reader works in `chain_scratch_bytes(count)` of `scratch`, and keeps no more than the
  /// first `step_scratch_bytes(count)`. Returns the end of what it keeps.
  uint8_t* open(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* whole,
                uint8_t* scratch) {
    if (step->kind != Step::Kind::raw) return open_steps(kernels, step, count, in, whole, scratch);
    kind_ = Step::Kind::raw;
    left_ = count;
    symbols_ = nullptr;
    codes_.take_from(in, count);
    return scratch;
  }

  /// Returns where the next `count` bytes lie: at `out`, which has `padded(count)` bytes, in `whole` or in the input.
  /// All pieces but the last are multiples of 64.
  const uint8_t* next(const Kernels& kernels, size_t count, uint8_t* out) {
    const size_t kept = std::min(count, left_);
    if (kept > 0) {
      left_ -= kept;
      const uint8_t* start = kind_ == Step::Kind::raw ? codes_.advance(kept) : unpack(kernels, kept, out);
      if (symbols_ != nullptr) kernels.translate(symbols_, std::exchange(start, out), kept, out);
      if (kept == count) return start;
      if (start != out) std::memcpy(out, start, kept);
    }
    std::memset(out + kept, run_byte_, count - kept);
    return out;
  }

 private:
  uint8_t* open_steps(const Kernels& kernels, const Step* step, size_t count, ByteReader& in, uint8_t* whole,
                      uint8_t* scratch);
  /// Returns `out`.
  uint8_t* unpack(const Kernels& kernels, size_t count, uint8_t* out);

  // `open` sets only what its kind needs, since clearing all of this would slow the reading of small parts.
  /// `tier`, `bucket`, `groups`, `bits` or `raw`.
  Step::Kind kind_;
  uint8_t width_;
  /// What follows the `left_` bytes that come before the final run.
  uint8_t run_byte_;
  size_t left_;
  /// Null if the bytes are not ranked.
  const uint8_t* symbols_;
  /// The packed bits, flags, widths or bytes, of which each value has a fixed share.
  ByteStream codes_;
  /// A tier's escapes, a bucket's large values or the groups' top planes.
  ByteStream upper_;
  /// A bucket's small values or the groups' lower planes.
  ByteStream lower_;
};

}  // namespace tensorstash::filters
