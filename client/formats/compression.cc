#include "client/formats/compression.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <array>
#include <vector>

#include "client/formats/input.h"
#include "codec/compressor.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/tensorflow/compressed_element.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

/// ISA-L cannot resume inside a gzip header, so each member starts with this much input at hand.
constexpr size_t header_bytes_max = 128 * limits::KiB;
constexpr size_t inflate_step_bytes_max = 64 * limits::MiB;

uint16_t wrapper_of(Compression compression) {
  static_assert(ISAL_GZIP == IGZIP_GZIP && ISAL_ZLIB == IGZIP_ZLIB && ISAL_DEFLATE == IGZIP_DEFLATE);
  if (compression == Compression::gzip) return ISAL_GZIP;
  return compression == Compression::zlib ? ISAL_ZLIB : ISAL_DEFLATE;
}

class Inflater final : public Decompressor {
 public:
  Inflater(Compression compression, std::unique_ptr<Input> compressed)
      : compression_(compression), in_(std::move(compressed)) {
    start_member();
  }

  bool read(uint64_t wanted, Buffer& out) override {
    if (damage_) fail_damaged();
    if (state_.block_state == ISAL_BLOCK_FINISH) {
      if (compression_ == Compression::deflate || in_->at_end()) return false;
      if (skip_padding()) return true;
      start_member();
    }
    const Bytes input = in_->peek(header_bytes_max);
    const auto room = static_cast<uint32_t>(std::min(wanted, inflate_step_bytes_max));
    state_.next_in = const_cast<uint8_t*>(input.data());
    state_.avail_in = static_cast<uint32_t>(input.size());
    state_.next_out = out.extend(room);
    state_.avail_out = room;
    const int result = isal_inflate(&state_);
    // After a failure, ISA-L may count back past the start.
    out.resize(out.size() - std::min(state_.avail_out, room));
    if (result != ISAL_DECOMP_OK) {
      // What came before the damage is handed over first, so that the error names the right place.
      damage_ = result == ISAL_INCORRECT_CHECKSUM ? "fails its checksum" : "is damaged";
      return true;
    }
    in_->take(input.size() - state_.avail_in);
    if (state_.block_state == ISAL_BLOCK_FINISH || state_.avail_out < room) return true;
    if (input.empty()) damage_ = "is cut short";
    if (state_.block_state == ISAL_GZIP_NAME || state_.block_state == ISAL_GZIP_COMMENT) damage_ = "has a bad header";
    return true;
  }

  uint64_t position() const override { return in_->position(); }

 private:
  void start_member() {
    isal_inflate_init(&state_);
    state_.crc_flag = wrapper_of(compression_);
  }

  /// Zeros after a member are padding, as tapes and some copying tools leave.
  bool skip_padding() {
    const std::string_view next = text_of(in_->peek(header_bytes_max));
    return !in_->take(std::min(next.find_first_not_of('\0'), next.size())).empty();
  }

  [[noreturn]] void fail_damaged() const {
    fail(Code::data_loss, "the compressed stream {}, near its byte {}", damage_, in_->position());
  }

  Compression compression_;
  std::unique_ptr<Input> in_;
  const char* damage_ = nullptr;
  inflate_state state_;  // NOLINT(cppcoreguidelines-pro-type-member-init): large, and start_member sets it up.
};

class SnappyReader final : public Decompressor {
 public:
  explicit SnappyReader(std::unique_ptr<Input> compressed) : in_(std::move(compressed)) {}

  bool read(uint64_t /*wanted*/, Buffer& out) override {
    if (in_->at_end()) return false;
    const Bytes block = in_->take(__builtin_bswap32(load<uint32_t>(in_->take(sizeof(uint32_t)).data())));
    const uint64_t size = tf::snappy_block_bytes(block);
    const MutableBytes target(out.extend(size), size);
    decompress(Codec::snappy, block, {&target, 1});
    return true;
  }

  uint64_t position() const override { return in_->position(); }

 private:
  std::unique_ptr<Input> in_;
};

class Deflater final : public Compressor {
 public:
  explicit Deflater(Compression compression) : scratch_(ISAL_DEF_LVL2_DEFAULT) {
    isal_deflate_init(&stream_);
    stream_.gzip_flag = wrapper_of(compression);
    stream_.level = 2;
    stream_.level_buf = scratch_.data();
    stream_.level_buf_size = static_cast<uint32_t>(scratch_.size());
  }

  void write(Bytes piece, bool last, Buffer& out) override {
    stream_.next_in = const_cast<uint8_t*>(piece.data());
    stream_.avail_in = static_cast<uint32_t>(piece.size());
    stream_.end_of_stream = last ? 1 : 0;
    while (last ? stream_.internal_state.state != ZSTATE_END : stream_.avail_in > 0) {
      stream_.next_out = out.extend(compressor_piece_bytes);
      stream_.avail_out = compressor_piece_bytes;
      const int result = isal_deflate(&stream_);
      if (result != COMP_OK) fail(Code::unavailable, "deflate failed with code {}", result);
      out.resize(out.size() - stream_.avail_out);
    }
  }

 private:
  std::vector<uint8_t> scratch_;
  isal_zstream stream_{};
};

class SnappyWriter final : public Compressor {
 public:
  void write(Bytes piece, bool /*last*/, Buffer& out) override {
    if (piece.empty()) return;
    out.put_fixed(uint32_t{0});
    const size_t start = out.size();
    compress(Codec::snappy, {&piece, 1}, out);
    store(__builtin_bswap32(static_cast<uint32_t>(out.size() - start)), out.data() + start - sizeof(uint32_t));
  }
};

}  // namespace

Compression compression_for_name(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower.ends_with(".gz") || lower.ends_with(".gzip") || lower.ends_with(".tgz")) return Compression::gzip;
  if (lower.ends_with(".zlib") || lower.ends_with(".zz")) return Compression::zlib;
  return lower.ends_with(".snappy") ? Compression::snappy : Compression::none;
}

std::unique_ptr<Decompressor> make_decompressor(Compression compression, std::unique_ptr<Input> compressed) {
  if (compression == Compression::snappy) return std::make_unique<SnappyReader>(std::move(compressed));
  return std::make_unique<Inflater>(compression, std::move(compressed));
}

std::unique_ptr<Compressor> make_compressor(Compression compression) {
  if (compression == Compression::snappy) return std::make_unique<SnappyWriter>();
  return std::make_unique<Deflater>(compression);
}

}  // namespace tensorstash::formats
