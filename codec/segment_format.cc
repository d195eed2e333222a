#include "codec/segment_format.h"

#include <algorithm>

#include "codec/checksum.h"
#include "codec/entry.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

constexpr std::string_view magic = "TSTASH";
constexpr size_t scanned_entry_bytes_max = 2 * limits::frame_bytes;

void put_signature(Buffer& out) {
  out.put(bytes_of(magic));
  out.put_fixed(format_version);
}

std::optional<uint64_t> index_of(const Entry& record) {
  uint64_t index = 0;
  for (size_t i = 0; i < std::min(record.body.size(), varint_bytes(limits::elements)); ++i) {
    index |= static_cast<uint64_t>(record.body[i] & 0x7f) << (7 * i);
    if (record.body[i] < 0x80) return index;
  }
  return std::nullopt;
}

/// What could be a record or a definition, going by its header.
std::optional<Entry> candidate_at(Bytes bytes) {
  const std::optional<Entry> entry = Entry::at(bytes);
  const bool wanted = entry && (entry->type == EntryType::record || entry->type == EntryType::definition);
  return wanted && entry->whole.size() <= scanned_entry_bytes_max && entry->is_as_written() ? entry : std::nullopt;
}

/// Steps over a run of entries of one type, and calls `visit` with each.
template <typename Visit>
Bytes skip(Bytes bytes, EntryType type, Visit visit) {
  for (auto entry = Entry::at(bytes); entry && entry->type == type; entry = Entry::at(bytes)) {
    visit(*entry);
    bytes = bytes.subspan(entry->whole.size());
  }
  return bytes;
}

/// The next sound record or definition, if only chunks lie before it. A chunk's checksum needs its record, so what
/// vouches for their lengths is the list of sizes that ends that record.
std::optional<Entry> next_in_step(Bytes bytes, uint64_t salt) {
  Buffer sizes;
  bytes = skip(bytes, EntryType::chunk, [&](const Entry& chunk) { sizes.put_varint(chunk.whole.size()); });
  if (!sizes.empty()) {
    const std::optional<Entry> record = candidate_at(skip(bytes, EntryType::definition, [](const Entry&) {}));
    if (!record || !text_of(record->body).ends_with(text_of(sizes.bytes()))) return std::nullopt;
  }
  const std::optional<Entry> entry = candidate_at(bytes);
  return entry && entry->checksum_holds(salt) ? entry : std::nullopt;
}

/// Tries every offset. Long entries are hashed out of an allowance, which keeps the search linear in the damage.
std::optional<Entry> next_after_damage(Bytes bytes, uint64_t salt) {
  size_t allowance = 4 * scanned_entry_bytes_max;
  for (size_t offset = 1; offset < bytes.size(); ++offset, allowance += 256) {
    const std::optional<Entry> entry = candidate_at(bytes.subspan(offset));
    if (!entry) continue;
    if (entry->body.size() > short_body_bytes_max) {
      if (entry->body.size() > allowance) continue;
      allowance -= entry->body.size();
    }
    if (entry->checksum_holds(salt)) return entry;
  }
  return std::nullopt;
}

}  // namespace

void put_segment_header(uint64_t salt, Buffer& out) {
  put_signature(out);
  out.put_fixed(salt);
}

void put_segment_trailer(uint64_t records_end, uint64_t definitions_end, Buffer& out) {
  out.put_fixed(records_end);
  out.put_fixed(definitions_end);
}

IndexEntry::IndexEntry(uint32_t segment, uint64_t head, uint64_t previous_head) {
  const uint64_t distance = std::max<uint64_t>(head - previous_head, 8);
  const auto exponent = static_cast<uint64_t>(std::bit_width(distance)) - 4;
  const uint64_t rounded_up = (exponent << 3) + ((distance + (uint64_t{1} << exponent) - 1) >> exponent) - 8;
  bits_ = uint64_t{segment} << 42 | head << 8 | std::min<uint64_t>(rounded_up, 0xff);
}

void Contents::add(uint64_t index, uint64_t head) {
  const bool jumps = index != next_index_;
  records_.put_varint((head - last_head_) << 1 | (jumps ? 1 : 0));
  if (jumps) records_.put_varint(index);
  last_head_ = head;
  next_index_ = index + 1;
}

void Contents::put(const Summary& summary, uint64_t salt, Buffer& out) const {
  Buffer fields;
  summary.serialize(fields);
  const size_t start = begin_entry(out);
  out.put_sized(fields.bytes());
  out.put(records_.bytes());
  finish_entry(out, start, EntryType::contents, salt);
}

void Contents::read(Bytes bytes, uint64_t salt, const RecordVisitor& visit) {
  ByteReader outer(bytes);
  const Entry entry = Entry::take(outer, EntryType::contents);
  entry.verify(salt);
  ByteReader in(entry.body);
  in.sized();
  uint64_t head = 0;
  for (uint64_t index = 0; !in.empty(); ++index) {
    const uint64_t step = in.varint();
    if ((step & 1) != 0) index = in.varint();
    head += step >> 1;
    visit(index, head);
  }
}

bool scan_segment(Bytes segment, uint64_t salt, const RecordVisitor& visit, Buffer& definitions) {
  bool sound = segment.size() >= segment_header_bytes;
  for (size_t offset = segment_header_bytes; offset < segment.size();) {
    std::optional<Entry> entry = next_in_step(segment.subspan(offset), salt);
    if (!entry) {
      sound = false;
      entry = next_after_damage(segment.subspan(offset), salt);
      if (!entry) break;
    }
    const auto head = static_cast<size_t>(entry->whole.data() - segment.data());
    if (entry->type == EntryType::definition) {
      definitions.put(entry->whole);
    } else if (const std::optional<uint64_t> index = index_of(*entry)) {
      visit(*index, head);
    }
    offset = head + entry->whole.size();
  }
  return sound;
}

bool are_sound_definitions(Bytes bytes, uint64_t salt) {
  while (!bytes.empty()) {
    const std::optional<Entry> entry = Entry::at(bytes);
    if (!entry || entry->type != EntryType::definition || !entry->checksum_holds(salt)) return false;
    bytes = bytes.subspan(entry->whole.size());
  }
  return true;
}

Buffer wrap_file(Bytes content) {
  Buffer file;
  put_signature(file);
  file.put(content);
  file.put_fixed(hash_of(file.bytes()));
  return file;
}

std::optional<Bytes> unwrap_file(Bytes file) {
  constexpr size_t signature_bytes = magic.size() + sizeof format_version;
  if (file.size() < signature_bytes + sizeof(uint64_t) || !text_of(file).starts_with(magic)) return std::nullopt;
  const Bytes covered = file.first(file.size() - sizeof(uint64_t));
  if (checksums_enforced && load<uint64_t>(covered.data() + covered.size()) != hash_of(covered)) return std::nullopt;
  const auto version = load<uint16_t>(file.data() + magic.size());
  if (version > format_version) {
    fail(Code::unimplemented, "the store has format {}, and this release reads up to format {}; upgrade tensorstash",
         version, format_version);
  }
  return covered.subspan(signature_bytes);
}

}  // namespace tensorstash
