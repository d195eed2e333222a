#include "codec/checker.h"

#include <algorithm>
#include <unordered_map>

#include "codec/byte_order.h"
#include "codec/fail.h"
#include "codec/frame_runs.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

using Kind = SparseCheck::Kind;

template <typename T>
T value_at(Bytes run, size_t position) {
  return load<T>(run.data() + position * sizeof(T));
}

bool holds_indices(const Field* field) {
  return field != nullptr && (field->dtype == DType::int32 || field->dtype == DType::int64);
}

[[gnu::cold, gnu::noinline]] std::string indices_of(const SparseCheck& check, uint64_t count) {
  return fmt::format("the number of indices in {} is {}", quote(check.indices), count);
}

}  // namespace

Checker::Checker(std::vector<SparseCheck> checks, uint32_t percent, bool big_endian)
    : percent_(percent), big_endian_(big_endian) {
  if (percent == 0) return;
  for (SparseCheck& check : checks) rules_.push_back({std::move(check)});
}

template <typename T>
const SparseScans& Checker::scans_of() const {
  return sizeof(T) == 4 ? *int32_scans_ : *int64_scans_;
}

void Checker::check(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents,
                    std::span<const Tensor> fields) {
  if (is_active() && is_sampled(index, percent_)) check_runs(schema, index, extents, fields, true, true);
}

void Checker::check(const RawFrame& frame, const RawFrame::Element& element) {
  if (!is_active() || !is_sampled(element.index, percent_)) return;
  const std::shared_ptr<const Schema>& schema = frame.schemas[element.schema];
  runs_.resize(schema->fields().size());
  if (!element.whole()) std::ranges::fill(runs_, Tensor());
  for_each_run(frame, element, [this](uint32_t position, Bytes run) { runs_[position].data = run; });
  check_runs(schema, element.index, frame.extents.data() + element.first_extent, runs_, element.earlier_chunks == 0,
             element.ends);
}

std::vector<uint32_t> Checker::fields_read(const std::shared_ptr<const Schema>& schema) {
  if (schema != schema_) bind(schema);
  std::vector<uint32_t> positions;
  for (const Rule& rule : rules_) {
    for (const Field* field : {rule.indices, rule.bags}) {
      if (holds_indices(field)) positions.push_back(static_cast<uint32_t>(field - schema->fields().data()));
    }
  }
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return positions;
}

/// One walk finds all the fields, and never spells out a path too long for a check to name.
[[gnu::noinline]] void Checker::bind(const std::shared_ptr<const Schema>& schema) {
  std::unordered_map<std::string_view, const Field*> named;
  for (const Rule& rule : rules_) {
    named.insert({{rule.check.indices, nullptr}, {rule.check.bags, nullptr}});
    if (rule.check.weights) named.emplace(*rule.check.weights, nullptr);
  }
  const std::vector<Node>& nodes = schema->nodes();
  std::vector<std::string> paths(1);
  std::vector<uint32_t> depths(nodes.size());
  for (uint32_t position = 0; position < nodes.size(); ++position) {
    const Node& node = nodes[position];
    if (position > 0) {
      paths.resize(depths[position] = depths[node.parent] + 1);
      paths.push_back(nodes[node.parent].kind == NodeKind::custom ? paths.back()
                                                                  : join_path(paths.back(), node.key.text));
    }
    if (paths.back().size() > limits::name_bytes) {
      position = node.end - 1;
    } else if (const auto found = named.find(paths.back()); node.kind == NodeKind::leaf && found != named.end()) {
      if (found->second == nullptr) found->second = &schema->fields()[node.first_field];
    }
  }
  for (Rule& rule : rules_) {
    rule.indices = named[rule.check.indices];
    rule.bags = named[rule.check.bags];
    rule.weights = rule.check.weights ? named[*rule.check.weights] : nullptr;
  }
  schema_ = schema;
}

[[gnu::flatten]] void Checker::check_runs(const std::shared_ptr<const Schema>& schema, uint64_t index,
                                          const uint64_t* extents, std::span<const Tensor> runs, bool begins,
                                          bool ends) {
  if (schema != schema_) bind(schema);
  index_ = index;
  for (Rule& rule : rules_) {
    if (begins) begin(rule, extents);
    scan_field(*rule.indices, runs, [&]<typename T>(T /*type*/, Bytes run) { scan_indices<T>(rule, run); });
    scan_field(*rule.bags, runs, [&]<typename T>(T /*type*/, Bytes run) {
      rule.check.kind == Kind::embedding_bag ? scan_offsets<T>(rule, run) : scan_lengths<T>(rule, run);
    });
    if (ends) finish(rule);
  }
}

void Checker::begin(Rule& rule, const uint64_t* extents) const {
  const SparseCheck& check = rule.check;
  if (!holds_indices(rule.indices)) fail_field(check.indices, rule.indices, "int32 or int64");
  if (!holds_indices(rule.bags)) fail_field(check.bags, rule.bags, "int32 or int64");
  rule.index_count = rule.indices->size_bytes(extents) >> (rule.indices->dtype == DType::int32 ? 2 : 3);
  rule.indices_seen = rule.bags_seen = 0;
  rule.reached = 0;
  if (!check.weights) return;
  if (rule.weights == nullptr || !is_numeric(rule.weights->dtype)) fail_field(*check.weights, rule.weights, "numbers");
  const uint64_t weight_count = rule.weights->size_bytes(extents) / item_bytes(rule.weights->dtype);
  if (weight_count != rule.index_count) {
    fail(Code::invalid_argument, "element {}: the number of weights in field {} is {}, but {}", index_,
         quote(*check.weights), weight_count, indices_of(check, rule.index_count));
  }
}

/// Calls `scan` with a value of the field's type and each non-empty part of its run, in native byte order.
template <typename Scan>
void Checker::scan_field(const Field& field, std::span<const Tensor> runs, Scan scan) {
  for (Bytes rest = runs[static_cast<size_t>(&field - schema_->fields().data())].data; !rest.empty();) {
    Bytes part = rest;
    if (big_endian_) [[unlikely]] {
      swapped_.resize(std::min(rest.size(), 8 * limits::KiB));
      swap_bytes(field.dtype, rest.first(swapped_.size()), swapped_.data());
      part = swapped_;
    }
    field.dtype == DType::int32 ? scan(int32_t{}, part) : scan(int64_t{}, part);
    rest = rest.subspan(part.size());
  }
}

template <typename T>
void Checker::scan_indices(Rule& rule, Bytes run) const {
  const uint64_t height = rule.check.table_height;
  if (!scans_of<T>().all_below(run, height)) [[unlikely]] {
    for (size_t i = 0; i < run.size() / sizeof(T); ++i) {
      const int64_t value = value_at<T>(run, i);
      if (static_cast<uint64_t>(value) < height) continue;
      fail_value(rule.check.indices, rule.indices_seen + i, value, fmt::format("an index must be in [0, {})", height));
    }
  }
  rule.indices_seen += run.size() / sizeof(T);
}

template <typename T>
void Checker::scan_lengths(Rule& rule, Bytes run) const {
  // Counting down from the number of indices cannot wrap.
  uint64_t left = rule.index_count - static_cast<uint64_t>(rule.reached);
  for (size_t i = 0; i < run.size() / sizeof(T); ++i) {
    const int64_t length = value_at<T>(run, i);
    if (static_cast<uint64_t>(length) > left) [[unlikely]] {
      fail_value(rule.check.bags, rule.bags_seen + i, length,
                 length < 0 ? "a length cannot be negative"
                            : fmt::format("the lengths before it add up to {}, and {}", rule.index_count - left,
                                          indices_of(rule.check, rule.index_count)));
    }
    left -= static_cast<uint64_t>(length);
  }
  rule.reached = static_cast<int64_t>(rule.index_count - left);
  rule.bags_seen += run.size() / sizeof(T);
}

template <typename T>
void Checker::scan_offsets(Rule& rule, Bytes run) const {
  const size_t count = run.size() / sizeof(T);
  const T first = value_at<T>(run, 0);
  if (rule.bags_seen == 0 && first != 0) fail_value(rule.check.bags, 0, first, "offsets must start at 0");
  if (first < rule.reached || !scans_of<T>().never_falls(run)) [[unlikely]] {
    for (size_t i = 0; i < count; ++i) {
      const T offset = value_at<T>(run, i);
      if (offset < rule.reached) {
        fail_value(rule.check.bags, rule.bags_seen + i, offset,
                   fmt::format("offsets must never fall, and the one before is {}", rule.reached));
      }
      rule.reached = offset;
    }
  }
  rule.reached = value_at<T>(run, count - 1);
  rule.bags_seen += count;
}

void Checker::finish(const Rule& rule) const {
  const SparseCheck& check = rule.check;
  const auto reached = static_cast<uint64_t>(rule.reached);
  if (reached == rule.index_count) return;
  if (rule.bags_seen == 0) {
    fail(Code::invalid_argument, "element {}: field {} is empty, but {}", index_, quote(check.bags),
         indices_of(check, rule.index_count));
  }
  if (check.kind == Kind::sparse_lengths_sum) {
    fail(Code::invalid_argument, "element {}: the lengths in field {} add up to {}, but {}", index_, quote(check.bags),
         reached, indices_of(check, rule.index_count));
  }
  const bool is_short = reached < rule.index_count;
  if (is_short && (reached == 0 || !check.include_last_offset)) return;
  fail_value(check.bags, rule.bags_seen - 1, rule.reached,
             fmt::format("it is the last offset, and {}{}", indices_of(check, rule.index_count),
                         is_short ? " (if it starts the last bag, pass include_last_offset=False)" : ""));
}

void Checker::fail_field(const std::string& path, const Field* field, const char* needed) const {
  if (field == nullptr) {
    fail(Code::invalid_argument, "element {}: field {} is missing, and a check needs it", index_, quote(path));
  }
  fail(Code::invalid_argument, "element {}: field {} has dtype {}, and a check needs {}", index_, quote(path),
       name_of(field->dtype), needed);
}

void Checker::fail_value(const std::string& path, uint64_t position, int64_t value, std::string_view why) const {
  fail(Code::invalid_argument, "element {}: field {} has {} at position {}; {}", index_, quote(path), value, position,
       why);
}

}  // namespace tensorstash
