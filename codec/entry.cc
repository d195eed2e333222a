#include "codec/entry.h"

#include <array>

#include "codec/checksum.h"
#include "codec/fail.h"

namespace tensorstash {
namespace {

constexpr size_t checksum_bytes = sizeof(uint32_t);
constexpr size_t header_varint_bytes_max = 5;
constexpr std::array<const char*, 4> type_names = {"record", "chunk", "definition", "table of contents"};

uint32_t checksum_of(Bytes whole, uint64_t key) {
  return static_cast<uint32_t>(hash_of(whole.subspan(checksum_bytes)) ^ key);
}

}  // namespace

uint64_t chunk_key(uint64_t salt, uint64_t index, uint64_t ordinal) {
  return scramble(scramble(salt + index) + ordinal);
}

std::optional<Entry> Entry::at(Bytes bytes) {
  uint64_t header = 0;
  for (size_t i = 0; i < header_varint_bytes_max && checksum_bytes + i < bytes.size(); ++i) {
    const uint64_t byte = bytes[checksum_bytes + i];
    header |= (byte & 0x7f) << (7 * i);
    if (byte >= 0x80) continue;
    const size_t start = checksum_bytes + i + 1;
    const uint64_t length = header >> 2;
    if (length > bytes.size() - start) break;
    return Entry{static_cast<EntryType>(header & 3), bytes.first(start + length), bytes.subspan(start, length)};
  }
  return std::nullopt;
}

[[gnu::flatten]] Entry Entry::take(ByteReader& in, EntryType expected) {
  const std::optional<Entry> entry = at(in.rest());
  if (!entry || entry->type != expected) {
    fail(Code::data_loss, "its {} is damaged or cut short", type_names[static_cast<size_t>(expected)]);
  }
  in.take(entry->whole.size());
  return *entry;
}

bool Entry::is_as_written() const {
  const size_t varint = body.size() <= short_body_bytes_max ? varint_bytes(body.size() << 2) : header_varint_bytes_max;
  return whole.size() == checksum_bytes + varint + body.size();
}

bool Entry::checksum_holds(uint64_t key) const {
  return !checksums_enforced || load<uint32_t>(whole.data()) == checksum_of(whole, key);
}

void Entry::verify(uint64_t key) const {
  if (!checksum_holds(key)) {
    fail(Code::data_loss, "the checksum of its {} does not hold", type_names[static_cast<size_t>(type)]);
  }
}

size_t begin_entry(Buffer& out) {
  const size_t start = out.size();
  out.extend(checksum_bytes + header_varint_bytes_max);
  return start;
}

void finish_entry(Buffer& out, size_t start, EntryType type, uint64_t key) {
  uint8_t* const varint = out.data() + start + checksum_bytes;
  uint8_t* const body = varint + header_varint_bytes_max;
  const auto length = static_cast<size_t>(out.data() + out.size() - body);
  uint8_t* end = store_varint(length << 2 | static_cast<uint8_t>(type), varint);
  if (length <= short_body_bytes_max) {
    std::memmove(end, body, length);
    out.resize(out.size() - static_cast<size_t>(body - end));
  } else {
    for (; end < body; *end++ = 0) end[-1] |= 0x80;
  }
  store(checksum_of(out.bytes().subspan(start), key), out.data() + start);
}

}  // namespace tensorstash
