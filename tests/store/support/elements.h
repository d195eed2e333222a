#pragma once

#include <map>
#include <string>
#include <vector>

#include "codec/encoder.h"
#include "codec/record_set.h"

/// Elements as plain values, and their way into frames and out of records.
namespace tensorstash::test {

struct Leaf {
  DType dtype = DType::none;
  std::vector<uint64_t> shape;
  std::string data;
  Form form = Form::array;
};

struct Element {
  /// Serialised.
  std::string schema;
  std::vector<uint64_t> extents;
  /// The fields, back to back.
  std::string data;

  /// Appends the next field, in step with `builder`.
  void add(SchemaBuilder& builder, const Leaf& leaf);
  bool operator==(const Element&) const = default;
};

/// By index.
using Elements = std::map<uint64_t, Element>;

Element dict_of(const std::vector<std::pair<std::string, Leaf>>& fields);

/// SplitMix64. Stored fixtures depend on it, so it shares nothing with the product.
constexpr uint64_t noise(uint64_t seed) {
  uint64_t bits = (seed + 1) * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d0'49bb'1331'11eb;
  return bits ^ (bits >> 31);
}

/// Calls `value(position)` for each item.
template <typename Value>
Leaf array_of(DType dtype, std::vector<uint64_t> shape, Value value) {
  Buffer data;
  for (uint64_t i = 0, count = checked_size(shape, 1); i < count; ++i) data.put_fixed(value(i));
  return {dtype, std::move(shape), std::string(text_of(data.bytes()))};
}

/// Differs for every seed. A large one has three chunks, and compresses to little.
Element small_element(uint64_t seed);
Element large_element(uint64_t seed);

/// One frame that holds them all.
Buffer frame_of(const Elements& elements);
/// The frames of a large element that travels a chunk at a time.
std::vector<Buffer> pieces_of(uint64_t index, const Element& element);

/// Encodes a frame of one element with one field through `plan`, whatever a planner would choose.
void encode_with_plan(const RawFrame& frame, const Plan& plan, Catalog& catalog, EncodedFrame& out);

Element decode(const RecordSet& records, const RecordSet::Record& record);

}  // namespace tensorstash::test
