#include "codec/encoder.h"

#include <algorithm>
#include <map>

#include "codec/chunk.h"
#include "codec/entry.h"

namespace tensorstash {
namespace {

/// One planner's parts in this frame.
struct PlannedField {
  std::vector<Sample> samples;
  std::vector<std::shared_ptr<const Plan>> plans;
  /// For each plan; 0 until a part uses it.
  std::vector<uint32_t> ids;
  Outcome outcome;
};

struct FieldTally {
  PlannedField* planned = nullptr;
  uint64_t raw_bytes = 0;
  uint64_t stored_bytes = 0;
  /// Bit sets: positions in `planned->plans`, and codecs.
  uint64_t plans_used = 0;
  unsigned codecs_used = 0;
};

/// One layout's elements in this frame.
struct LayoutTally {
  const Catalog::KnownLayout* known = nullptr;
  uint64_t elements = 0;
  std::vector<FieldTally> fields;

  Summary summarize(uint32_t position = 0) const;
};

Summary LayoutTally::summarize(uint32_t position) const {
  const Layout& layout = known->layout;
  const std::vector<Node>& nodes = layout.schema->nodes();
  const Node& node = nodes[position];
  Summary summary;
  summary.kind = node.kind;
  summary.key = node.key;
  summary.type_name = node.type_name;
  summary.elements = elements;
  for (uint32_t child = position + 1; child < node.end; child = nodes[child].end) summary.add_child(summarize(child));
  if (node.kind != NodeKind::leaf) return summary;

  const Field& field = layout.schema->fields()[node.first_field];
  const FieldTally& tally = fields[node.first_field];
  summary.form = field.form;
  summary.dtype = field.dtype;
  for (uint32_t extent = field.first_extent; extent < field.first_extent + field.rank; ++extent) {
    const bool varies = std::binary_search(layout.varying.begin(), layout.varying.end(), extent);
    summary.shape.push_back(varies ? Summary::varies : static_cast<int64_t>(layout.extents[extent]));
  }
  summary.raw_bytes = tally.raw_bytes;
  summary.stored_bytes = tally.stored_bytes;
  for (uint64_t left = tally.plans_used; left != 0; left &= left - 1) {
    summary.filters.insert(describe_plan(*tally.planned->plans[static_cast<size_t>(std::countr_zero(left))]));
  }
  for (unsigned left = tally.codecs_used; left != 0; left &= left - 1) {
    summary.filters.emplace(name_of(static_cast<Codec>(std::countr_zero(left))));
  }
  return summary;
}

class FrameEncoder final : PlanIds {
 public:
  FrameEncoder(const RawFrame& frame, Catalog& catalog, EncodedFrame& out)
      : frame_(frame), catalog_(catalog), out_(out) {}

  void run() {
    choose_layouts();
    choose_plans();
    for (size_t i = 0; i < frame_.elements.size(); ++i) encode_element(frame_.elements[i], *tally_of_element_[i]);
    for (auto& [planner, planned] : planned_) {
      if (!planned.samples.empty()) planner->report(planned.outcome);
    }
    for (const auto& [id, tally] : tallies_) out_.summary.merge(tally.summarize());
  }

 private:
  const uint64_t* extents_of(const RawFrame::Element& element) const {
    return frame_.extents.data() + element.first_extent;
  }

  void choose_layouts() {
    std::vector<LayoutTally*> latest(frame_.schemas.size());
    tally_of_element_.reserve(frame_.elements.size());
    for (const RawFrame::Element& element : frame_.elements) {
      LayoutTally*& tally = latest[element.schema];
      if (tally == nullptr || !tally->known->fits(extents_of(element))) {
        tally = &tally_for(catalog_.layout_for(frame_.schemas[element.schema], extents_of(element)));
      }
      tally_of_element_.push_back(tally);
    }
  }

  LayoutTally& tally_for(const Catalog::KnownLayout& known) {
    LayoutTally& tally = tallies_[known.id];
    if (tally.known != nullptr) return tally;
    tally.known = &known;
    for (Planner* planner : known.planners) tally.fields.push_back({planner != nullptr ? &planned_[planner] : nullptr});
    out_.definitions.push_back(known.layout.schema_id);
    out_.definitions.push_back(known.id);
    return tally;
  }

  void choose_plans() {
    if (planned_.empty()) return;
    for (size_t i = 0; i < frame_.elements.size(); ++i) {
      const RawFrame::Element& element = frame_.elements[i];
      const LayoutTally& tally = *tally_of_element_[i];
      const uint8_t* data = element.data;
      for (size_t chunk = element.first_chunk; chunk < element.end_chunk; ++chunk) {
        for_each_part(*tally.known->layout.schema, extents_of(element), frame_.chunks[chunk],
                      [&](uint32_t field, const Part& part) {
                        if (PlannedField* planned = tally.fields[field].planned)
                          planned->samples.push_back({part, data});
                        data += part.size_bytes;
                      });
      }
    }
    for (auto& [planner, planned] : planned_) {
      if (!planned.samples.empty()) planned.plans = planner->plans_for(planned.samples);
      planned.ids.resize(planned.plans.size());
    }
  }

  void encode_element(const RawFrame::Element& element, LayoutTally& tally) {
    Buffer& bytes = out_.bytes;
    const size_t begin = bytes.size();
    const uint8_t* data = element.data;
    if (element.ends) ++tally.elements;

    if (element.raw_bytes <= small_element_bytes) {
      begin_entry(bytes);
      put_metadata(element, tally, bytes);
      put_chunk(element, tally, element.first_chunk, data);
      finish_entry(bytes, begin, EntryType::record, catalog_.salt());
      out_.records.push_back({element.index, begin});
      return;
    }

    chunk_sizes_.clear();
    for (size_t chunk = element.first_chunk; chunk < element.end_chunk; ++chunk) {
      const size_t start = begin_entry(bytes);
      put_chunk(element, tally, chunk, data);
      const uint64_t ordinal = element.earlier_chunks + chunk_sizes_.size();
      finish_entry(bytes, start, EntryType::chunk, chunk_key(catalog_.salt(), element.index, ordinal));
      chunk_sizes_.push_back(static_cast<uint32_t>(bytes.size() - start));
    }
    metadata_.clear();
    if (element.ends) put_metadata(element, tally, metadata_);
    if (element.whole()) {
      const size_t head = bytes.size();
      put_large_record(metadata_.bytes(), chunk_sizes_, 0, catalog_.salt(), bytes);
      out_.records.push_back({element.index, head});
    } else {
      out_.piece = {element.index, chunk_sizes_, Buffer(metadata_.bytes())};
    }
  }

  void put_metadata(const RawFrame::Element& element, const LayoutTally& tally, Buffer& out) const {
    out.put_varint(element.index);
    out.put_varint(tally.known->id);
    for (const uint32_t extent : tally.known->layout.varying) out.put_varint(extents_of(element)[extent]);
  }

  /// Encodes the chunk whose raw bytes are at `data`, and moves `data` past them.
  void put_chunk(const RawFrame::Element& element, LayoutTally& tally, size_t chunk, const uint8_t*& data) {
    parts_.clear();
    part_tallies_.clear();
    for_each_part(*tally.known->layout.schema, extents_of(element), frame_.chunks[chunk],
                  [&](uint32_t field, const Part& part) {
                    FieldTally& field_tally = tally.fields[field];
                    parts_.push_back({part, data});
                    if (field_tally.planned != nullptr) parts_.back().plans = field_tally.planned->plans;
                    part_tallies_.push_back(&field_tally);
                    data += part.size_bytes;
                  });
    const Codec codec = encode_chunk(parts_, catalog_.codec(), *this, out_.bytes);
    for (size_t i = 0; i < parts_.size(); ++i) count(parts_[i], codec, *part_tallies_[i]);
  }

  static void count(const PartToEncode& part, Codec codec, FieldTally& tally) {
    tally.raw_bytes += part.part.size_bytes;
    tally.stored_bytes += part.stored_bytes;
    if (part.plan < part.plans.size()) {
      tally.plans_used |= uint64_t{1} << part.plan;
    } else {
      tally.codecs_used |= 1U << static_cast<unsigned>(codec);
    }
    if (tally.planned == nullptr) return;
    Outcome& outcome = tally.planned->outcome;
    ++outcome.parts;
    outcome.misses += part.plan > 0 ? 1 : 0;
    outcome.raw_bytes += part.part.size_bytes;
    outcome.stored_bytes += part.stored_bytes;
  }

  uint32_t id_of(size_t part, size_t plan) override {
    PlannedField& planned = *part_tallies_[part]->planned;
    if (planned.ids[plan] == 0) {
      planned.ids[plan] = catalog_.id_of(*planned.plans[plan]);
      out_.definitions.push_back(planned.ids[plan]);
    }
    return planned.ids[plan];
  }

  const RawFrame& frame_;
  Catalog& catalog_;
  EncodedFrame& out_;

  std::map<uint32_t, LayoutTally> tallies_;
  std::map<Planner*, PlannedField> planned_;
  std::vector<LayoutTally*> tally_of_element_;

  // Of the chunk or element in hand:
  std::vector<PartToEncode> parts_;
  std::vector<FieldTally*> part_tallies_;
  std::vector<uint32_t> chunk_sizes_;
  Buffer metadata_;
};

}  // namespace

void encode_frame(const RawFrame& frame, Catalog& catalog, EncodedFrame& out) {
  out.bytes.clear();
  out.records.clear();
  out.piece.reset();
  out.definitions.clear();
  out.summary = {};
  FrameEncoder(frame, catalog, out).run();
}

void put_large_record(Bytes metadata, std::span<const uint32_t> chunk_sizes, uint64_t gap_bytes, uint64_t salt,
                      Buffer& out) {
  const size_t start = begin_entry(out);
  out.put(metadata);
  uint64_t distance = gap_bytes;
  for (const uint32_t size : chunk_sizes) distance += size;
  out.put_varint(distance);
  for (const uint32_t size : chunk_sizes) out.put_varint(size);
  finish_entry(out, start, EntryType::record, salt);
}

}  // namespace tensorstash
