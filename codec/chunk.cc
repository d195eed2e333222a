#include "codec/chunk.h"

#include "codec/fail.h"

namespace tensorstash {
namespace {

constexpr uint64_t filtered_flag = 4;
constexpr unsigned size_shift = 3;
/// No compressor wins back its own framing on less.
constexpr size_t compressible_bytes_min = 24;

bool earns_its_time(Codec codec, size_t raw, size_t compressed) {
  return compressed + (codec == Codec::snappy ? raw / 64 : 0) + 2 < raw;
}

/// Appends the header and the plan ids.
void put_front(std::span<const PartToEncode> parts, uint64_t header, PlanIds& ids, Buffer& out) {
  out.put_varint(header);
  if ((header & filtered_flag) == 0) return;
  for (size_t i = 0; i < parts.size(); ++i) {
    out.put_varint(parts[i].plan < parts[i].plans.size() ? ids.id_of(i, parts[i].plan) : 0);
  }
}

/// A chunk, taken apart.
struct Sections {
  Codec codec = Codec::none;
  /// Empty if no part is filtered.
  Bytes plan_ids;
  size_t plain_bytes = 0;
  Bytes stream;
  Bytes filtered;
};

Sections split(Bytes chunk, std::span<const PartToDecode> parts) {
  ByteReader in(chunk);
  const uint64_t header = in.varint();
  size_t raw = 0;
  for (const PartToDecode& part : parts) raw += part.part.size_bytes;
  if (header >> size_shift != raw) {
    fail(Code::data_loss, "the metadata gives a chunk {} bytes, but its payload declares {}", raw,
         header >> size_shift);
  }
  if ((header & 3) > static_cast<uint8_t>(Codec::zstd)) fail(Code::data_loss, "a chunk names an unknown codec");
  Sections sections{.codec = static_cast<Codec>(header & 3)};
  if ((header & filtered_flag) == 0) {
    sections.plain_bytes = raw;
    sections.stream = in.rest();
    return sections;
  }
  const Bytes ids = in.rest();
  for (const PartToDecode& part : parts) {
    if (in.varint() == 0) sections.plain_bytes += part.part.size_bytes;
  }
  sections.plan_ids = ids.first(ids.size() - in.remaining());
  sections.stream = sections.codec == Codec::none ? in.take(sections.plain_bytes) : in.sized();
  sections.filtered = in.rest();
  return sections;
}

}  // namespace

Codec encode_chunk(std::span<PartToEncode> parts, Codec codec, PlanIds& ids, Buffer& out) {
  thread_local Buffer filtered_scratch;
  thread_local Buffer stream_scratch;
  thread_local std::vector<Bytes> plain_scratch;
  Buffer& filtered = filtered_scratch;
  Buffer& stream = stream_scratch;
  std::vector<Bytes>& plain = plain_scratch;
  filtered.clear();
  stream.clear();
  plain.clear();

  size_t raw_bytes = 0;
  size_t plain_bytes = 0;
  for (PartToEncode& part : parts) {
    const size_t before = filtered.size();
    part.plan = 0;
    while (part.plan < part.plans.size() && !apply_plan(*part.plans[part.plan], part.part, part.data, filtered)) {
      ++part.plan;
    }
    part.stored_bytes = filtered.size() - before;
    raw_bytes += part.part.size_bytes;
    if (part.plan == part.plans.size()) {
      plain.emplace_back(part.data, part.part.size_bytes);
      plain_bytes += part.part.size_bytes;
    }
  }

  if (plain_bytes < compressible_bytes_min) codec = Codec::none;
  if (codec != Codec::none) {
    compress(codec, plain, stream);
    if (!earns_its_time(codec, plain_bytes, stream.size())) codec = Codec::none;
  }
  for (PartToEncode& part : parts) {
    if (part.plan < part.plans.size()) continue;
    part.stored_bytes =
        codec == Codec::none ? part.part.size_bytes : part.part.size_bytes * stream.size() / plain_bytes;
  }

  const bool has_filters = plain.size() < parts.size();
  put_front(parts, raw_bytes << size_shift | (has_filters ? filtered_flag : 0) | static_cast<uint8_t>(codec), ids, out);
  if (codec == Codec::none) {
    compress(Codec::none, plain, out);
  } else {
    if (has_filters) out.put_varint(stream.size());
    out.put(stream.bytes());
  }
  out.put(filtered.bytes());
  return codec;
}

void check_chunk(Bytes chunk, std::span<const PartToDecode> parts) {
  const Sections sections = split(chunk, parts);
  check_declared_size(sections.codec, sections.stream, sections.plain_bytes);
}

bool check_chunk_quickly(Bytes chunk, uint64_t raw_bytes) {
  ByteReader in(chunk);
  const uint64_t header = in.varint();
  const uint64_t uncompressed = raw_bytes << size_shift | static_cast<uint8_t>(Codec::none);
  return header == (uncompressed | filtered_flag) || (header == uncompressed && in.remaining() == raw_bytes);
}

void decode_chunk(Bytes chunk, std::span<const PartToDecode> parts, const Definitions& definitions) {
  thread_local std::vector<MutableBytes> plain_scratch;
  std::vector<MutableBytes>& plain = plain_scratch;
  plain.clear();

  const Sections sections = split(chunk, parts);
  ByteReader ids(sections.plan_ids);
  ByteReader filtered(sections.filtered);
  for (const PartToDecode& part : parts) {
    const uint64_t id = sections.plan_ids.empty() ? 0 : ids.varint();
    if (id == 0) {
      plain.emplace_back(part.destination, part.part.size_bytes);
    } else {
      if (!is_numeric(part.part.dtype)) fail(Code::data_loss, "a chunk names a filter for strings");
      undo_plan(definitions.plan(id), part.part, filtered, part.destination, part.stores);
    }
  }
  filtered.expect_end("a chunk's last part");
  if (!plain.empty() || !sections.stream.empty()) decompress(sections.codec, sections.stream, plain);
}

}  // namespace tensorstash
