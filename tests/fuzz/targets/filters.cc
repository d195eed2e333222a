// Input: a plan, a part's dtype, shape and place, then bytes. These are undone as if filtered, and also filtered as if
// raw, in which case they must come back exactly.
#include "codec/limits.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/store/support/planned_samples.h"

namespace tensorstash::fuzz {
namespace {

constexpr uint64_t part_items_max = 20'000;

std::vector<uint8_t> undone(const Plan& plan, const Part& part, Bytes stored, bool to_the_end) {
  const Padded padded(stored);
  ByteReader in(padded.bytes());
  std::vector<uint8_t> values(part.size_bytes);
  undo_plan(plan, part, in, values.data(), part.size_bytes % 3 == 0 ? Stores::streamed : Stores::cached);
  require(!to_the_end || in.empty(), "a filtered part does not delimit itself");
  return values;
}

/// Returns whether the plan took the values.
bool round_trip(const Plan& plan, const Part& part, Bytes values) {
  Buffer stored;
  if (!apply_plan(plan, part, Padded(values).bytes().data(), stored)) {
    require(stored.empty(), "a refusal has left bytes behind");
    return false;
  }
  require(std::ranges::equal(undone(plan, part, stored.bytes(), true), values), "a plan has changed the values");
  return true;
}

bool run(Bytes input) {
  ByteReader in(input);
  std::shared_ptr<const Plan> plan;
  std::vector<uint64_t> shape;
  Part part;
  const bool parsed = survives([&] {
    plan = parse_plan(in.sized());
    part.dtype = static_cast<DType>(in.varint(dtype_traits.size() - 1, "a dtype"));
    shape.resize(in.varint(5, "a rank"));
    for (uint64_t& dimension : shape) dimension = in.varint(4000, "a dimension");
    const uint64_t items = checked_size(shape, 1);
    const uint64_t first = in.varint(std::min(items, limits::element_bytes / 16), "a part's start");
    const uint64_t count = in.varint(std::min(items - first, part_items_max), "a part's size");
    part = {part.dtype, shape, first * item_bytes(part.dtype), count * item_bytes(part.dtype)};
  });
  if (!parsed || part.size_bytes == 0) return false;

  // As a writer's plan reaches a reader.
  Buffer serialized;
  serialize_plan(*plan, serialized);
  require(describe_plan(*parse_plan(serialized.bytes())) == describe_plan(*plan), "a plan has changed");

  std::vector<uint8_t> values;
  const bool was_filtered = survives([&] { values = undone(*plan, part, in.rest(), false); });
  if (was_filtered) round_trip(*plan, part, values);
  const bool was_raw = in.remaining() >= part.size_bytes && round_trip(*plan, part, in.take(part.size_bytes));
  return was_filtered || was_raw;
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const uint64_t rows : {9, 100, 300}) {
    for (const auto& [plan, leaf] : test::planned_samples(rows, 11)) {
      Buffer serialized;
      serialize_plan(plan, serialized);
      Buffer input;
      input.put_sized(serialized.bytes());
      input.put_fixed(leaf.dtype);
      input.put_varint(leaf.shape.size());
      for (const uint64_t dimension : leaf.shape) input.put_varint(dimension);
      input.put_varint(0);
      input.put_varint(checked_size(leaf.shape, 1));
      if (rows == 9) all.push_back(std::string(text_of(input.bytes())) + leaf.data);
      apply_plan(plan, {leaf.dtype, leaf.shape, 0, leaf.data.size()}, Padded(bytes_of(leaf.data)).bytes().data(),
                 input);
      all.emplace_back(text_of(input.bytes()));
    }
  }
  return all;
}

}  // namespace

const Target filters = {"filters", run, seeds};

}  // namespace tensorstash::fuzz
