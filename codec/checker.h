#pragma once

#include <memory>
#include <vector>

#include "codec/checks.h"
#include "codec/sparse_scans.h"
#include "codec/stream.h"

namespace tensorstash {

/// Runs sparse checks on elements, in memory that does not depend on their size. For one thread at a time.
/// A failure is InvalidArgument, naming the element, field, position and value, and the checker can then go on.
class Checker {
 public:
  explicit Checker(std::vector<SparseCheck> checks = {}, uint32_t percent = 100, bool big_endian = false);

  /// Whether any element is checked at all.
  bool is_active() const { return !rules_.empty(); }

  /// Checks a whole element, if it is sampled. Its extents have passed Schema::check_extents.
  void check(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents,
             std::span<const Tensor> fields);
  /// The same for what a frame holds of an element. The pieces of one element must come in order.
  void check(const RawFrame& frame, const RawFrame::Element& element);

  /// The positions of the fields whose values the checks read. `check` needs the data of no others.
  std::vector<uint32_t> fields_read(const std::shared_ptr<const Schema>& schema);

 private:
  /// One check, with its fields in the current schema and how far it has come in the current element.
  struct Rule {
    SparseCheck check;
    const Field* indices = nullptr;
    const Field* bags = nullptr;
    const Field* weights = nullptr;
    uint64_t index_count = 0;
    uint64_t indices_seen = 0;
    uint64_t bags_seen = 0;
    /// The sum of the lengths so far, or the last offset.
    int64_t reached = 0;
  };

  void bind(const std::shared_ptr<const Schema>& schema);
  void check_runs(const std::shared_ptr<const Schema>& schema, uint64_t index, const uint64_t* extents,
                  std::span<const Tensor> runs, bool begins, bool ends);
  void begin(Rule& rule, const uint64_t* extents) const;
  template <typename Scan>
  void scan_field(const Field& field, std::span<const Tensor> runs, Scan scan);
  template <typename T>
  const SparseScans& scans_of() const;
  template <typename T>
  void scan_indices(Rule& rule, Bytes run) const;
  template <typename T>
  void scan_lengths(Rule& rule, Bytes run) const;
  template <typename T>
  void scan_offsets(Rule& rule, Bytes run) const;
  void finish(const Rule& rule) const;

  [[noreturn, gnu::cold, gnu::noinline]] void fail_field(const std::string& path, const Field* field,
                                                         const char* needed) const;
  [[noreturn, gnu::cold, gnu::noinline]] void fail_value(const std::string& path, uint64_t position, int64_t value,
                                                         std::string_view why) const;

  std::vector<Rule> rules_;
  uint32_t percent_;
  bool big_endian_;
  const SparseScans* int32_scans_ = &sparse_scans(4);
  const SparseScans* int64_scans_ = &sparse_scans(8);
  std::shared_ptr<const Schema> schema_;
  uint64_t index_ = 0;
  /// What the frame holds of each field.
  std::vector<Tensor> runs_;
  std::vector<uint8_t> swapped_;
};

}  // namespace tensorstash
