#include "codec/record_set.h"

#include <algorithm>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

/// Far above any real record's own entry, and low enough that a damaged length costs little to copy.
constexpr size_t record_entry_bytes_max = 2 * limits::frame_bytes;
/// How many of the latest schemas a new record's is compared with.
constexpr size_t schemas_searched = 8;

[[noreturn]] void fail_element(uint64_t index, const Error& cause) {
  fail(Code::data_loss, "element {} is damaged: {}", index, cause.what());
}

void check_index(uint64_t found, uint64_t expected) {
  if (found != expected) fail(Code::data_loss, "the record in its place is element {}", found);
}

/// Works on keys rather than whole paths, which long keys would make quadratic.
void select_below(const Schema& schema, uint32_t position, std::string_view path, std::vector<bool>& selected) {
  const Node& node = schema.nodes()[position];
  if (path.empty()) std::fill(selected.begin() + node.first_field, selected.begin() + node.end_field, true);
  for (uint32_t child = position + 1; !path.empty() && child < node.end; child = schema.nodes()[child].end) {
    const std::string& key = schema.nodes()[child].key.text;
    if (node.kind == NodeKind::custom || key.empty()) select_below(schema, child, path, selected);
    if (path == key || (path.starts_with(key) && path[key.size()] == '/')) {
      select_below(schema, child, path.substr(std::min(path.size(), key.size() + 1)), selected);
    }
  }
}

std::vector<PartToDecode>& scratch_parts() {
  thread_local std::vector<PartToDecode> parts;
  parts.clear();
  return parts;
}

}  // namespace

void RecordSet::reset(const Selection& selection) {
  selection_ = selection;
  selected_.clear();
  records_.clear();
  chunks_.clear();
  schemas_.clear();
  reply_schemas_.clear();
  extents_.clear();
  field_count_ = 0;
  copies_.clear();
  owners_.clear();
}

void RecordSet::add_stored(uint64_t index, uint32_t segment, Bytes bytes, uint64_t head,
                           const Definitions& definitions) try {
  ByteReader in(bytes.subspan(std::min<uint64_t>(head, bytes.size())));
  add_entry(index, Entry::take(in, EntryType::record), definitions, [&](uint64_t distance, uint64_t size) {
    if (distance > head) fail(Code::data_loss, "its chunks start before the segment does");
    return bytes.subspan(head - distance, size);
  });
  records_.back().segment = segment;
} catch (const Error& error) {
  fail_element(index, error);
}

void RecordSet::add_sent(uint64_t index, const NextFrame& next, const Definitions& definitions) try {
  add_entry(index, Entry::take(next(), EntryType::record), definitions,
            [&](uint64_t /*distance*/, uint64_t size) { return next().take(size); });
} catch (const Error& error) {
  fail_element(index, error);
}

void RecordSet::add_uncompressed(uint64_t index, const NextFrame& next) try {
  const ElementHeader header = read_header(next(), reply_schemas_, extents_);
  check_index(header.index, index);
  Record& record =
      begin_record(index, position_of(reply_schemas_[header.schema]), header.first_extent, header.raw_bytes);
  for (const ChunkSpan& span : spans_) {
    if (span.size_bytes == 0 || !selects(record, span)) continue;
    chunks_.push_back({records_.size() - 1, 0, span, next().take(span.size_bytes).data(), span.size_bytes});
  }
  record.end_chunk = chunks_.size();
} catch (const Error& error) {
  fail_element(index, error);
}

template <typename ChunkAt>
void RecordSet::add_entry(uint64_t index, const Entry& entry, const Definitions& definitions, ChunkAt chunk_at) {
  if (entry.whole.size() > record_entry_bytes_max) fail(Code::data_loss, "its record's length is damaged");
  const size_t copy_offset = copies_.size();
  copies_.put(entry.whole);
  ByteReader whole(copies_.bytes().subspan(copy_offset));
  const Entry copy = Entry::take(whole, EntryType::record);
  whole.expect_end("its record");
  copy.verify(definitions.salt());

  ByteReader in(copy.body);
  check_index(in.varint(), definitions.stored_index(index));
  const Layout& layout = definitions.layout(in.varint());
  const size_t first_extent = extents_.size();
  extents_.insert(extents_.end(), layout.extents.begin(), layout.extents.end());
  for (const uint32_t extent : layout.varying) extents_[first_extent + extent] = in.varint();
  const uint64_t raw_bytes = layout.varying.empty()
                                 ? layout.raw_bytes
                                 : layout.schema->check_extents(extents_.data() + first_extent, Code::data_loss);

  Record& record = begin_record(index, position_of(layout.schema), first_extent, raw_bytes);
  record.definitions = &definitions;
  record.copy_offset = copy_offset;
  record.copy_bytes = copy.whole.size();
  if (raw_bytes <= small_element_bytes) {
    const Chunk chunk{records_.size() - 1, 0, spans_[0], nullptr, in.remaining()};
    check_sizes(chunk, in.rest());
    if (selects(record, chunk.span)) chunks_.emplace_back() = chunk;
  } else {
    uint64_t distance = in.varint();
    for (uint32_t ordinal = 0; ordinal < spans_.size(); ++ordinal) {
      const uint64_t size = in.varint(std::min<uint64_t>(distance, 2 * limits::chunk_bytes), "a chunk's stored size");
      if (selects(record, spans_[ordinal])) {
        ByteReader stored(chunk_at(distance, size));
        chunks_.emplace_back() = {records_.size() - 1, ordinal, spans_[ordinal], stored.rest().data(), size};
        check_sizes(chunks_.back(), Entry::take(stored, EntryType::chunk).body);
      }
      distance -= size;
    }
    in.expect_end("its list of chunks");
  }
  record.end_chunk = chunks_.size();
}

RecordSet::Record& RecordSet::begin_record(uint64_t index, uint32_t schema, size_t first_extent, uint64_t raw_bytes) {
  records_.emplace_back() = {index, 0, schema, first_extent, field_count_, chunks_.size(), chunks_.size()};
  field_count_ += schemas_[schema]->fields().size();
  spans_.clear();
  cut_into_chunks(*schemas_[schema], extents_.data() + first_extent, raw_bytes, spans_);
  return records_.back();
}

uint32_t RecordSet::position_of(const std::shared_ptr<const Schema>& schema) {
  const size_t oldest = schemas_.size() - std::min(schemas_.size(), schemas_searched);
  for (size_t i = schemas_.size(); i-- > oldest;) {
    if (schemas_[i] == schema || text_of(schemas_[i]->serialized()) == text_of(schema->serialized())) {
      return static_cast<uint32_t>(i);
    }
  }
  schemas_.push_back(schema);
  return static_cast<uint32_t>(schemas_.size() - 1);
}

bool RecordSet::selects(const Record& record, const ChunkSpan& span) {
  if (!selection_.paths) return true;
  while (selected_.size() <= record.schema) {
    const Schema& schema = *schemas_[selected_.size()];
    std::vector<bool>& selected = selected_.emplace_back(schema.fields().size());
    for (const std::string& path : *selection_.paths) select_below(schema, 0, path, selected);
  }
  const auto first = selected_[record.schema].begin();
  if (std::find(first + span.first_field, first + span.end_field, true) == first + span.end_field) return false;
  if (selection_.slices.empty() || span.end_field - span.first_field > 1) return true;
  const Field& field = schemas_[record.schema]->fields()[span.first_field];
  return is_numeric(field.dtype) && Window::fits(selection_.slices, field.rank) &&
         Window(field.shape(extents_.data() + record.first_extent), item_bytes(field.dtype), selection_.slices)
             .touches(span.offset_bytes, span.size_bytes);
}

void RecordSet::check_sizes(const Chunk& chunk, Bytes body) const {
  if (check_chunk_quickly(body, chunk.span.size_bytes)) return;
  const Record& record = records_[chunk.record];
  std::vector<PartToDecode>& parts = scratch_parts();
  for_each_part(*schemas_[record.schema], extents_.data() + record.first_extent, chunk.span,
                [&](uint32_t /*field*/, const Part& part) { parts.push_back({part}); });
  check_chunk(body, parts);
}

void RecordSet::decode(const Chunk& chunk, uint8_t* const* field_data, Stores stores, const Observer& observer) const {
  const Record& record = records_[chunk.record];
  std::vector<PartToDecode>& parts = scratch_parts();
  bool skips = false;
  for_each_part(*schemas_[record.schema], extents_.data() + record.first_extent, chunk.span,
                [&](uint32_t field, const Part& part) {
                  uint8_t* const start = field_data[record.first_field + field];
                  skips = skips || start == nullptr;
                  parts.emplace_back() = {part, start != nullptr ? start + part.offset_bytes : nullptr, stores};
                });
  if (skips) {
    thread_local Buffer discarded;
    discarded.resize(chunk.span.size_bytes);
    uint8_t* next = discarded.data();
    for (PartToDecode& part : parts) {
      if (part.destination == nullptr) part = {part.part, next};
      next += part.part.size_bytes;
    }
  }
  decode_parts(chunk, parts);
  if (!observer) return;
  auto decoded = parts.begin();
  for_each_part(*schemas_[record.schema], extents_.data() + record.first_extent, chunk.span,
                [&](uint32_t field, const Part& part) {
                  observer(field, part.offset_bytes, {(decoded++)->destination, part.size_bytes});
                });
}

void RecordSet::decode_flat(const Chunk& chunk, uint8_t* out) const {
  const Record& record = records_[chunk.record];
  std::vector<PartToDecode>& parts = scratch_parts();
  for_each_part(*schemas_[record.schema], extents_.data() + record.first_extent, chunk.span,
                [&](uint32_t /*field*/, const Part& part) {
                  parts.push_back({part, out});
                  out += part.size_bytes;
                });
  decode_parts(chunk, parts);
}

void RecordSet::decode_parts(const Chunk& chunk, std::span<const PartToDecode> parts) const {
  const Record& record = records_[chunk.record];
  try {
    if (chunk.data == nullptr) return decode_chunk(entry_of(record).last(chunk.size), parts, *record.definitions);
    ByteReader in({chunk.data, chunk.size});
    if (record.definitions == nullptr) {
      for (const PartToDecode& part : parts) {
        std::memcpy(part.destination, in.take(part.part.size_bytes).data(), part.part.size_bytes);
      }
      return;
    }
    const Entry entry = Entry::take(in, EntryType::chunk);
    in.expect_end("a chunk");
    decode_chunk(entry.body, parts, *record.definitions);
    // After decoding, so that it also catches a file that was damaged meanwhile. The bytes are in cache by now.
    const Definitions& definitions = *record.definitions;
    entry.verify(chunk_key(definitions.salt(), definitions.stored_index(record.index), chunk.ordinal));
  } catch (const Error& error) {
    fail_element(record.index, error);
  }
}

}  // namespace tensorstash
