#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/padding.h"
#include "codec/record_set.h"

namespace tensorstash {

struct PackOptions {
  /// The path of the field to join, along its first axis. Rows have it at the same path.
  std::string field;
  uint64_t length = 0;
  /// Follows each document.
  std::optional<Number> separator;
  /// If not empty, the key of an int64 field that numbers the documents within each row, from 0.
  std::string boundaries;
  /// If not empty, the key of an int64 field that counts from 0 at the start of each row and each document.
  std::string positions;
};

/// The lengths of the documents to pack, and what they have in common.
struct Documents {
  Form form = Form::array;
  DType dtype = DType::none;
  /// The dimensions after the first.
  std::vector<uint64_t> item_shape;
  std::vector<uint64_t> lengths;

  /// Adds the next one, the field at `position`. Throws InvalidArgument unless it can be joined to those before it.
  void add(const Schema& schema, const uint64_t* extents, size_t position);
};

/// Finds one path in the schemas of many elements.
class FieldFinder {
 public:
  explicit FieldFinder(std::string_view path) : path_(path) {}
  /// Throws NotFound, naming the element.
  size_t position_in(const std::shared_ptr<const Schema>& schema, uint64_t index);

 private:
  std::string_view path_;
  std::shared_ptr<const Schema> latest_;
  size_t position_ = 0;
};

/// Says how documents, joined in order, are cut into rows of one length. What does not fill a last row is left out.
class Packing {
 public:
  /// The items [first, first + count) of a document, which go to `at` in a row.
  struct Run {
    uint64_t document = 0;
    uint64_t first = 0;
    uint64_t count = 0;
    uint64_t at = 0;
  };

  Packing(Documents documents, PackOptions options);

  uint64_t size() const { return starts_.back() / options_.length; }
  const PackOptions& options() const { return options_; }
  uint64_t document_count() const { return starts_.size() - 1; }
  /// What it was made from.
  Documents documents() const;
  const Selection& selection() const { return selection_; }

  // Of every row. The joined field is the first.
  const std::shared_ptr<const Schema>& schema() const { return schema_; }
  const std::vector<uint64_t>& extents() const { return extents_; }

  /// Appends a row's runs, none of them empty.
  void add_runs(uint64_t row, std::vector<Run>& out) const;
  /// Where a run goes in a row's first field.
  uint64_t offset_of(const Run& run) const { return run.at * item_bytes_; }
  /// What a run takes of its document, or nothing if it takes all. Throws InvalidArgument if the document has changed.
  std::optional<Window> window_of(const Run& run, DType dtype, Shape shape) const;
  /// Writes all of a row but its runs, to those fields that are not null.
  void write_the_rest(uint64_t row, uint8_t* const* field_data) const;

 private:
  /// Calls `visit(run, separated)` for each document that has a part in the row, be it only its separator.
  template <typename Visit>
  void for_each_document(uint64_t row, const Visit& visit) const;
  uint64_t length_of(uint64_t document) const;
  void describe_rows();

  PackOptions options_;
  Selection selection_;
  /// Without its lengths.
  Documents kind_;
  /// Where each document starts among the joined items, then where the last one ends.
  std::vector<uint64_t> starts_;
  uint64_t item_bytes_ = 0;
  Filler separator_;
  std::shared_ptr<const Schema> schema_;
  std::vector<uint64_t> extents_;
};

}  // namespace tensorstash
