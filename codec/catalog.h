#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "codec/definitions.h"
#include "codec/filters/planner.h"

namespace tensorstash {

/// What one writer's records share: its definitions, and a planner for each numeric field. Thread-safe.
/// It only grows, so a writer starts another, and with it a new segment, once it is crowded.
class Catalog {
 public:
  /// A layout with its id. It lives as long as the catalog.
  struct KnownLayout {
    uint32_t id = 0;
    Layout layout;
    /// For each field; null where there are no filters.
    std::span<Planner* const> planners;

    bool fits(const uint64_t* extents) const;
  };

  Catalog(uint64_t salt, Codec codec, bool filters) : salt_(salt), codec_(codec), filters_(filters) {}

  uint64_t salt() const { return salt_; }
  Codec codec() const { return codec_; }
  bool crowded() const;

  /// The schema's latest layout if it fits, or else a new one in which what differs varies.
  const KnownLayout& layout_for(const std::shared_ptr<const Schema>& schema, const uint64_t* extents);
  uint32_t id_of(const Plan& plan);
  /// The entry that defines `id`. It lives as long as the catalog.
  Bytes entry(uint32_t id) const;

 private:
  struct KnownSchema {
    uint32_t id = 0;
    std::shared_ptr<const Schema> schema;
    std::vector<Planner*> planners;
    std::deque<KnownLayout> layouts;
  };

  KnownSchema& know(const std::shared_ptr<const Schema>& schema);
  uint32_t define(DefinitionKind kind, Bytes content);

  const uint64_t salt_;
  const Codec codec_;
  const bool filters_;

  mutable std::mutex mutex_;
  std::map<std::string_view, KnownSchema> schemas_;
  std::map<std::string, uint32_t, std::less<>> plans_;
  std::map<std::pair<uint64_t, DType>, Planner> planners_;
  std::deque<Buffer> entries_;
  size_t entry_bytes_ = 0;
};

}  // namespace tensorstash
