#include "codec/stream.h"

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {

void HeaderWriter::put(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents,
                       Buffer& out) {
  bool is_new = false;
  if (schema.get() != last_) {
    const auto [found, inserted] = numbers_.try_emplace(schema, static_cast<uint32_t>(numbers_.size()));
    last_ = schema.get();
    last_number_ = found->second;
    is_new = inserted;
  }
  out.put_varint(last_number_);
  if (is_new) out.put_sized(schema->serialized());
  out.put_varint(index);
  for (size_t i = 0; i < schema->extent_count(); ++i) out.put_varint(extents[i]);
}

void HeaderWriter::reset() {
  numbers_.clear();
  last_ = nullptr;
}

ElementHeader read_header(ByteReader& in, std::vector<std::shared_ptr<const Schema>>& schemas,
                          std::vector<uint64_t>& extents) {
  ElementHeader header{.schema = static_cast<uint32_t>(in.varint(schemas.size(), "a schema's number"))};
  if (header.schema == schemas.size()) schemas.push_back(std::make_shared<const Schema>(in.sized()));
  const Schema& schema = *schemas[header.schema];
  header.index = in.varint(limits::elements - 1, "an element's index");
  header.first_extent = extents.size();
  for (size_t i = 0; i < schema.extent_count(); ++i) extents.push_back(in.varint());
  header.raw_bytes = schema.check_extents(extents.data() + header.first_extent, Code::data_loss);
  return header;
}

void FrameParser::parse(Bytes frame, RawFrame& out) {
  out.schemas.clear();
  out.extents.clear();
  out.chunks.clear();
  out.elements.clear();
  try {
    ByteReader in(frame);
    if (unfinished_) {
      continue_element(*unfinished_, in, out);
    } else {
      parse_elements(in, out);
    }
  } catch (const Error& error) {
    if (error.code() != Code::data_loss) throw;
    fail(Code::invalid_argument, "malformed frame: {}", error.what());
  }
}

void FrameParser::parse_elements(ByteReader& in, RawFrame& out) {
  while (!in.empty()) {
    if (out.elements.size() == frame_elements_max) {
      fail(Code::out_of_range, "a frame may hold at most {} elements", frame_elements_max);
    }
    RawFrame::Element element{read_header(in, out.schemas, out.extents)};
    const std::shared_ptr<const Schema>& schema = out.schemas[element.schema];
    if (element.raw_bytes > in.remaining() && out.elements.empty() && element.raw_bytes > small_element_bytes) {
      Unfinished& unfinished = unfinished_.emplace(Unfinished{schema, std::move(out.extents), {}, element});
      cut_into_chunks(*schema, unfinished.extents.data(), element.raw_bytes, unfinished.chunks);
      return continue_element(unfinished, in, out);
    }
    element.data = in.take(element.raw_bytes).data();
    element.first_chunk = out.chunks.size();
    cut_into_chunks(*schema, out.extents.data() + element.first_extent, element.raw_bytes, out.chunks);
    element.end_chunk = out.chunks.size();
    out.elements.push_back(element);
  }
}

void FrameParser::continue_element(Unfinished& unfinished, ByteReader& in, RawFrame& out) {
  RawFrame::Element element{unfinished.header};
  element.earlier_chunks = unfinished.next_chunk;
  element.data = in.rest().data();
  while (!in.empty() && unfinished.next_chunk < unfinished.chunks.size()) {
    out.chunks.push_back(unfinished.chunks[unfinished.next_chunk++]);
    in.take(out.chunks.back().size_bytes);
  }
  in.expect_end("an element");
  if (out.chunks.empty()) return;
  element.end_chunk = out.chunks.size();
  element.ends = unfinished.next_chunk == unfinished.chunks.size();
  out.schemas = {unfinished.schema};
  out.extents = unfinished.extents;
  out.elements.push_back(element);
  if (element.ends) unfinished_.reset();
}

}  // namespace tensorstash
