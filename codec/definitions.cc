#include "codec/definitions.h"

#include "codec/entry.h"
#include "codec/fail.h"

namespace tensorstash {

void Layout::serialize(Buffer& out) const {
  out.put_varint(schema_id);
  auto next_varying = varying.begin();
  for (size_t i = 0; i < extents.size(); ++i) {
    const bool varies = next_varying != varying.end() && *next_varying == i;
    if (varies) ++next_varying;
    out.put_varint(varies ? 0 : extents[i] + 1);
  }
}

void put_definition(uint32_t id, DefinitionKind kind, Bytes content, uint64_t salt, Buffer& out) {
  const size_t start = begin_entry(out);
  out.put_varint(id);
  out.put_fixed(kind);
  out.put(content);
  finish_entry(out, start, EntryType::definition, salt);
}

Definitions::Definitions(uint64_t salt, Bytes entries, uint64_t first_index) : salt_(salt), first_index_(first_index) {
  while (const std::optional<Entry> entry = Entry::at(entries)) {
    entries = entries.subspan(entry->whole.size());
    try {
      if (entry->type == EntryType::definition && entry->checksum_holds(salt)) add(entry->body);
    } catch (const Error&) {
      continue;
    }
  }
}

void Definitions::add(Bytes body) {
  ByteReader in(body);
  const uint64_t id = in.varint(definition_id_max, "a definition's id");
  if (id < by_id_.size() && by_id_[id]) return;
  auto definition = std::make_unique<Definition>();
  switch (static_cast<DefinitionKind>(in.varint(static_cast<uint8_t>(DefinitionKind::plan), "a definition's kind"))) {
    case DefinitionKind::schema:
      definition->schema = std::make_shared<const Schema>(in.rest());
      break;
    case DefinitionKind::layout:
      definition->layout = parse_layout(in);
      break;
    case DefinitionKind::plan:
      definition->plan = parse_plan(in.rest());
      break;
  }
  if (id >= by_id_.size()) by_id_.resize(id + 1);
  by_id_[id] = std::move(definition);
}

Layout Definitions::parse_layout(ByteReader& in) const {
  const uint64_t id = in.varint();
  if (id >= by_id_.size() || !by_id_[id] || !by_id_[id]->schema) fail_undefined("schema", id);
  Layout layout{.schema_id = static_cast<uint32_t>(id), .schema = by_id_[id]->schema};
  for (uint32_t i = 0; i < layout.schema->extent_count(); ++i) {
    const uint64_t coded = in.varint();
    if (coded == 0) layout.varying.push_back(i);
    layout.extents.push_back(coded == 0 ? 0 : coded - 1);
  }
  in.expect_end("a layout");
  if (layout.varying.empty()) layout.raw_bytes = layout.schema->check_extents(layout.extents.data(), Code::data_loss);
  return layout;
}

void Definitions::fail_undefined(const char* what, uint64_t id) {
  fail(Code::data_loss, "the {} that it needs (definition {}) is damaged or missing", what, id);
}

}  // namespace tensorstash
