#include "codec/compressor.h"

#include <snappy-sinksource.h>
#include <snappy.h>
#include <sys/uio.h>
#include <zstd.h>

#include <array>
#include <memory>
#include <vector>

#include "codec/fail.h"
#include "codec/names.h"

namespace tensorstash {
namespace {

constexpr std::array<std::string_view, 3> codec_names = {"none", "snappy", "zstd"};
constexpr int zstd_level = 3;

template <typename Piece>
size_t total_bytes(std::span<const Piece> pieces) {
  size_t total = 0;
  for (const Piece& piece : pieces) total += piece.size();
  return total;
}

class GatherSource final : public snappy::Source {
 public:
  explicit GatherSource(std::span<const Bytes> pieces) : pieces_(pieces), left_(total_bytes(pieces)) { advance(0); }

  size_t Available() const override { return left_; }
  const char* Peek(size_t* length) override {
    *length = current_.size();
    return text_of(current_).data();
  }
  void Skip(size_t count) override { advance(count); }

 private:
  void advance(size_t count) {
    left_ -= count;
    while (count >= current_.size() && !pieces_.empty()) {
      count -= current_.size();
      current_ = pieces_.front();
      pieces_ = pieces_.subspan(1);
    }
    current_ = current_.subspan(count);
  }

  std::span<const Bytes> pieces_;
  Bytes current_;
  size_t left_;
};

void compress_snappy(std::span<const Bytes> pieces, Buffer& out) {
  GatherSource source(pieces);
  const size_t start = out.size();
  snappy::UncheckedByteArraySink sink(
      reinterpret_cast<char*>(out.extend(snappy::MaxCompressedLength(source.Available()))));
  out.resize(start + snappy::Compress(&source, &sink));
}

bool decompress_snappy(Bytes stream, std::span<const MutableBytes> pieces) {
  // Scattering also bounds the output by `pieces`, whatever a stream that changes under the reader declares.
  thread_local std::vector<iovec> targets;
  targets.clear();
  for (const MutableBytes piece : pieces) {
    if (!piece.empty()) targets.push_back({piece.data(), piece.size()});
  }
  if (targets.empty()) return stream.size() == 1;
  if (targets.size() > 1) {
    return snappy::RawUncompressToIOVec(text_of(stream).data(), stream.size(), targets.data(), targets.size());
  }
  // The flat decoder is faster, but trusts the declared length: give it a private copy of the one that was checked.
  std::array<uint8_t, varint_bytes_max> length{};
  ByteReader body(stream);
  body.varint();
  const std::array<Bytes, 2> parts = {Bytes(length.data(), store_varint(targets[0].iov_len, length.data())),
                                      body.rest()};
  GatherSource source(parts);
  return snappy::RawUncompress(&source, static_cast<char*>(targets[0].iov_base));
}

size_t checked_zstd(size_t result) {
  if (ZSTD_isError(result) != 0) fail(Code::resource_exhausted, "zstd failed: {}", ZSTD_getErrorName(result));
  return result;
}

void compress_zstd(std::span<const Bytes> pieces, Buffer& out) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  const size_t total = total_bytes(pieces);
  const size_t start = out.size();
  ZSTD_outBuffer output{out.extend(ZSTD_compressBound(total)), ZSTD_compressBound(total), 0};
  checked_zstd(ZSTD_CCtx_reset(context.get(), ZSTD_reset_session_only));
  checked_zstd(ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, zstd_level));
  checked_zstd(ZSTD_CCtx_setPledgedSrcSize(context.get(), total));
  for (size_t i = 0; i + 1 < pieces.size(); ++i) {
    ZSTD_inBuffer input{pieces[i].data(), pieces[i].size(), 0};
    while (input.pos < input.size) checked_zstd(ZSTD_compressStream2(context.get(), &output, &input, ZSTD_e_continue));
  }
  const Bytes last = pieces.empty() ? Bytes() : pieces.back();
  ZSTD_inBuffer input{last.data(), last.size(), 0};
  while (checked_zstd(ZSTD_compressStream2(context.get(), &output, &input, ZSTD_e_end)) != 0) continue;
  out.resize(start + output.pos);
}

bool decompress_zstd(Bytes stream, std::span<const MutableBytes> pieces) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_reset(context.get(), ZSTD_reset_session_only);
  ZSTD_inBuffer input{stream.data(), stream.size(), 0};
  size_t unfinished = 1;
  const auto step = [&](ZSTD_outBuffer& output) {
    const size_t before = input.pos + output.pos;
    unfinished = ZSTD_decompressStream(context.get(), &output, &input);
    return ZSTD_isError(unfinished) == 0 && input.pos + output.pos > before;
  };
  for (const MutableBytes piece : pieces) {
    ZSTD_outBuffer output{piece.data(), piece.size(), 0};
    while (output.pos < output.size) {
      if (unfinished == 0 || !step(output)) return false;
    }
  }
  ZSTD_outBuffer nothing{nullptr, 0, 0};
  while (unfinished != 0 && step(nothing)) continue;
  return unfinished == 0 && input.pos == input.size;
}

uint64_t declared_size(Codec codec, Bytes stream) {
  if (codec == Codec::none) return stream.size();
  if (codec == Codec::snappy) return ByteReader(stream).varint();
  const uint64_t size = ZSTD_getFrameContentSize(stream.data(), stream.size());
  if (size >= ZSTD_CONTENTSIZE_ERROR) fail(Code::data_loss, "the zstd stream declares no size");
  return size;
}

}  // namespace

std::string_view name_of(Codec codec) { return codec_names.at(static_cast<size_t>(codec)); }

Codec codec_named(std::string_view name) { return choice_named<Codec>("codec", name, codec_names); }

void compress(Codec codec, std::span<const Bytes> pieces, Buffer& out) {
  if (codec == Codec::snappy) return compress_snappy(pieces, out);
  if (codec == Codec::zstd) return compress_zstd(pieces, out);
  for (const Bytes piece : pieces) out.put(piece);
}

void check_declared_size(Codec codec, Bytes stream, uint64_t expected) {
  const uint64_t declared = declared_size(codec, stream);
  if (declared != expected) {
    fail(Code::data_loss, "the metadata gives {} bytes, but the payload (codec {}) declares {}", expected,
         name_of(codec), declared);
  }
}

void decompress(Codec codec, Bytes stream, std::span<const MutableBytes> pieces) {
  const size_t total = total_bytes(pieces);
  check_declared_size(codec, stream, total);
  if (codec == Codec::none) {
    ByteReader reader(stream);
    for (const MutableBytes piece : pieces) {
      if (!piece.empty()) std::memcpy(piece.data(), reader.take(piece.size()).data(), piece.size());
    }
  } else if (!(codec == Codec::snappy ? decompress_snappy(stream, pieces) : decompress_zstd(stream, pieces))) {
    fail(Code::data_loss, "{} bytes of {} do not decode to exactly the {} bytes that they declare", stream.size(),
         name_of(codec), total);
  }
}

}  // namespace tensorstash
