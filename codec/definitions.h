#pragma once

#include <memory>
#include <vector>

#include "codec/filters/plan.h"
#include "codec/schema.h"

namespace tensorstash {

/// What many records share, and name by an id. Id 0 is never defined.
enum class DefinitionKind : uint8_t { schema, layout, plan };
constexpr uint32_t definition_id_max = (1U << 22) - 1;

/// A schema, with the extents that its elements have had in common. A record spells out only the others.
struct Layout {
  uint32_t schema_id = 0;
  std::shared_ptr<const Schema> schema;
  /// 0 at the positions in `varying`.
  std::vector<uint64_t> extents;
  /// Ascending positions in `extents`.
  std::vector<uint32_t> varying;
  /// Of every element, if nothing varies.
  uint64_t raw_bytes = 0;

  void serialize(Buffer& out) const;
};

/// Appends the entry that defines `id`.
void put_definition(uint32_t id, DefinitionKind kind, Bytes content, uint64_t salt, Buffer& out);

/// One segment's definitions, as a reader needs them. Immutable.
class Definitions {
 public:
  /// Takes definition entries back to back. Leaves out those that are damaged, so that only their users fail.
  Definitions(uint64_t salt, Bytes entries, uint64_t first_index = 0);

  uint64_t salt() const { return salt_; }
  /// What the segment's records call an element of the dataset.
  uint64_t stored_index(uint64_t index) const { return index - first_index_; }
  /// These throw DataLoss for an id that is not defined as such.
  const Layout& layout(uint64_t id) const {
    if (id >= by_id_.size() || !by_id_[id] || !by_id_[id]->layout.schema) fail_undefined("layout", id);
    return by_id_[id]->layout;
  }
  const Plan& plan(uint64_t id) const {
    if (id >= by_id_.size() || !by_id_[id] || !by_id_[id]->plan) fail_undefined("filter plan", id);
    return *by_id_[id]->plan;
  }

 private:
  struct Definition {
    std::shared_ptr<const Schema> schema;
    Layout layout;
    std::shared_ptr<const Plan> plan;
  };

  void add(Bytes body);
  Layout parse_layout(ByteReader& in) const;
  [[noreturn]] static void fail_undefined(const char* what, uint64_t id);

  uint64_t salt_;
  uint64_t first_index_;
  std::vector<std::unique_ptr<Definition>> by_id_;
};

}  // namespace tensorstash
