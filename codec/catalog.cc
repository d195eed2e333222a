#include "codec/catalog.h"

#include "codec/checksum.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

/// A reader parses all of a segment's definitions when it opens the segment.
constexpr size_t crowded_definitions = 16'384;
constexpr size_t crowded_bytes = 4 * limits::MiB;

}  // namespace

bool Catalog::KnownLayout::fits(const uint64_t* extents) const {
  auto next_varying = layout.varying.begin();
  for (size_t i = 0; i < layout.extents.size(); ++i) {
    if (next_varying != layout.varying.end() && *next_varying == i) {
      ++next_varying;
    } else if (extents[i] != layout.extents[i]) {
      return false;
    }
  }
  return true;
}

bool Catalog::crowded() const {
  const std::lock_guard lock(mutex_);
  return entries_.size() > crowded_definitions || entry_bytes_ > crowded_bytes;
}

const Catalog::KnownLayout& Catalog::layout_for(const std::shared_ptr<const Schema>& schema, const uint64_t* extents) {
  const std::lock_guard lock(mutex_);
  KnownSchema& known = know(schema);
  if (!known.layouts.empty() && known.layouts.back().fits(extents)) return known.layouts.back();

  Layout layout{known.id, known.schema, {extents, extents + schema->extent_count()}};
  if (!known.layouts.empty()) {
    const Layout& previous = known.layouts.back().layout;
    auto next_varying = previous.varying.begin();
    for (uint32_t i = 0; i < layout.extents.size(); ++i) {
      const bool varied = next_varying != previous.varying.end() && *next_varying == i;
      if (varied) ++next_varying;
      if (!varied && extents[i] == previous.extents[i]) continue;
      layout.varying.push_back(i);
      layout.extents[i] = 0;
    }
  }
  Buffer content;
  layout.serialize(content);
  return known.layouts.emplace_back(
      KnownLayout{define(DefinitionKind::layout, content.bytes()), std::move(layout), known.planners});
}

Catalog::KnownSchema& Catalog::know(const std::shared_ptr<const Schema>& schema) {
  const std::string_view key = text_of(schema->serialized());
  if (const auto found = schemas_.find(key); found != schemas_.end()) return found->second;

  KnownSchema known{.id = define(DefinitionKind::schema, schema->serialized()), .schema = schema};
  // A hash stands for each path: long keys would make the paths quadratic, and a collision only shares a planner.
  std::vector<uint64_t> path_hashes(schema->nodes().size());
  for (size_t i = 1; i < path_hashes.size(); ++i) {
    const Node& node = schema->nodes()[i];
    path_hashes[i] = scramble(path_hashes[node.parent]) + hash_of(bytes_of(node.key.text));
  }
  for (const Field& field : schema->fields()) {
    const bool filtered = filters_ && is_numeric(field.dtype);
    known.planners.push_back(
        filtered ? &planners_.try_emplace({path_hashes[field.node], field.dtype}, codec_).first->second : nullptr);
  }
  return schemas_.emplace(key, std::move(known)).first->second;
}

uint32_t Catalog::id_of(const Plan& plan) {
  Buffer content;
  serialize_plan(plan, content);
  const std::string_view key = text_of(content.bytes());
  const std::lock_guard lock(mutex_);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  return plans_.emplace(key, define(DefinitionKind::plan, content.bytes())).first->second;
}

Bytes Catalog::entry(uint32_t id) const {
  const std::lock_guard lock(mutex_);
  return entries_.at(id - 1).bytes();
}

uint32_t Catalog::define(DefinitionKind kind, Bytes content) {
  if (entries_.size() == definition_id_max) {
    fail(Code::out_of_range, "one frame's elements need over {} different structures and filters", definition_id_max);
  }
  const auto id = static_cast<uint32_t>(entries_.size() + 1);
  put_definition(id, kind, content, salt_, entries_.emplace_back());
  entry_bytes_ += entries_.back().size();
  return id;
}

}  // namespace tensorstash
