#include "tests/store/support/elements.h"

#include <stdexcept>

namespace tensorstash::test {
namespace {

Leaf seed_leaf(uint64_t seed) {
  return array_of(DType::uint64, {}, [&](uint64_t) { return seed; });
}

void put_header(HeaderWriter& headers, uint64_t index, const Element& element, Buffer& out) {
  headers.put(std::make_shared<const Schema>(bytes_of(element.schema)), index, element.extents.data(), out);
}

struct OnePlan final : PlanIds {
  uint32_t id = 0;
  uint32_t id_of(size_t /*part*/, size_t /*plan*/) override { return id; }
};

}  // namespace

void Element::add(SchemaBuilder& builder, const Leaf& leaf) {
  builder.leaf(leaf.form, leaf.dtype, leaf.shape.size());
  schema = text_of(builder.serialized());
  extents.insert(extents.end(), leaf.shape.begin(), leaf.shape.end());
  extents.push_back(leaf.data.size());
  data += leaf.data;
}

Element dict_of(const std::vector<std::pair<std::string, Leaf>>& fields) {
  SchemaBuilder builder;
  Element element;
  builder.open(NodeKind::dict, fields.size());
  for (const auto& [key, leaf] : fields) {
    builder.key(key);
    element.add(builder, leaf);
  }
  return element;
}

Element small_element(uint64_t seed) {
  const auto value = [&](uint64_t i) { return static_cast<uint8_t>(noise(seed + i)); };
  return dict_of({{"seed", seed_leaf(seed)}, {"x", array_of(DType::uint8, {seed % 13}, value)}});
}

Element large_element(uint64_t seed) {
  const auto value = [&](uint64_t i) { return static_cast<uint8_t>(noise(seed + i / 1500)); };
  return dict_of({{"seed", seed_leaf(seed)},
                  {"x", array_of(DType::uint8, {4200}, value)},
                  {"y", array_of(DType::uint8, {4100 + seed % 13}, value)}});
}

Buffer frame_of(const Elements& elements) {
  HeaderWriter headers;
  Buffer frame;
  for (const auto& [index, element] : elements) {
    put_header(headers, index, element, frame);
    frame.put(bytes_of(element.data));
  }
  return frame;
}

std::vector<Buffer> pieces_of(uint64_t index, const Element& element) {
  std::vector<ChunkSpan> chunks;
  cut_into_chunks(Schema(bytes_of(element.schema)), element.extents.data(), element.data.size(), chunks);
  std::vector<Buffer> frames(chunks.size());
  HeaderWriter headers;
  put_header(headers, index, element, frames[0]);
  ByteReader data(bytes_of(element.data));
  for (size_t i = 0; i < chunks.size(); ++i) frames[i].put(data.take(chunks[i].size_bytes));
  return frames;
}

void encode_with_plan(const RawFrame& frame, const Plan& plan, Catalog& catalog, EncodedFrame& out) {
  encode_frame(frame, catalog, out);
  const RawFrame::Element& element = frame.elements.at(0);
  const Catalog::KnownLayout& known = catalog.layout_for(frame.schemas[0], frame.extents.data());
  Buffer metadata;
  metadata.put_varint(element.index);
  metadata.put_varint(known.id);
  for (const uint32_t extent : known.layout.varying) metadata.put_varint(frame.extents[extent]);

  const Field& field = frame.schemas[0]->fields().at(0);
  const std::shared_ptr<const Plan> unowned(std::shared_ptr<void>(), &plan);
  PartToEncode part{
      {field.dtype, field.shape(frame.extents.data()), 0, element.raw_bytes}, element.data, {&unowned, 1}};
  OnePlan ids;
  out.definitions.push_back(ids.id = catalog.id_of(plan));

  const bool small = element.raw_bytes <= small_element_bytes;
  out.bytes.clear();
  begin_entry(out.bytes);
  if (small) out.bytes.put(metadata.bytes());
  encode_chunk({&part, 1}, catalog.codec(), ids, out.bytes);
  if (part.plan != 0) throw std::logic_error("the plan " + describe_plan(plan) + " refuses its sample");
  if (small) {
    finish_entry(out.bytes, 0, EntryType::record, catalog.salt());
    out.records = {{element.index, 0}};
    return;
  }
  finish_entry(out.bytes, 0, EntryType::chunk, chunk_key(catalog.salt(), element.index, 0));
  const auto size = static_cast<uint32_t>(out.bytes.size());
  put_large_record(metadata.bytes(), {&size, 1}, 0, catalog.salt(), out.bytes);
  out.records = {{element.index, size}};
}

Element decode(const RecordSet& records, const RecordSet::Record& record) {
  const Schema& schema = *records.schemas()[record.schema];
  const uint64_t* extents = records.extents().data() + record.first_extent;
  Element element{std::string(text_of(schema.serialized())), {extents, extents + schema.extent_count()}};
  for (size_t i = record.first_chunk; i < record.end_chunk; ++i) {
    const RecordSet::Chunk& chunk = records.chunks()[i];
    // Of the exact size, so that a sanitizer sees any overrun.
    std::vector<uint8_t> raw(chunk.span.size_bytes);
    records.decode_flat(chunk, raw.data());
    element.data += text_of(raw);
  }
  return element;
}

}  // namespace tensorstash::test
