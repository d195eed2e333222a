#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/padding.h"
#include "codec/record_set.h"
#include "codec/summary.h"

namespace tensorstash {

/// Has a field padded at the end of each axis, to the largest in the batch, and stacked.
struct Pad {
  std::string path;
  Number value;
  /// The axis that `to` and `lengths` refer to. A negative one counts from the end.
  int32_t axis = 0;
  /// Fixed sizes for that axis and those after it. A value that is larger is InvalidArgument.
  std::vector<std::optional<uint64_t>> to;
  /// If not empty, the key of an int64 column of the sizes before padding. It goes in the nearest dict around the
  /// field.
  std::string lengths;
};

struct BatchOptions {
  /// The paths to read; a container's path takes all that is in it. Everything, if unset.
  std::optional<std::vector<std::string>> fields;
  /// Paths to give element by element, even where they could be stacked.
  std::vector<std::string> ragged;
  std::vector<Pad> pad;
  /// Stack every numeric field that is not in `ragged`, and refuse a batch whose rows disagree on one. Otherwise, only
  /// those on which all of the dataset agrees are stacked.
  bool open = false;
  /// Names of custom types that stand for one array, and can stand for a stack of them too.
  std::vector<std::string> stacked_types;
  /// Gives the memory of numeric columns, as `allocate_block` does by default. Any thread may call it.
  std::function<Block(size_t)> allocate;
};

/// The structure of a dataset's batches: its containers, with a column at each leaf.
class BatchLayout {
 public:
  static constexpr uint32_t none = ~uint32_t{0};

  /// What the summary that a layout is made from covers.
  enum class Of : uint8_t { dataset, one_batch, unknown_elements };

  struct Padded {
    Filler filler;
    /// For each axis.
    std::vector<uint64_t> most;
    size_t axis = 0;
    uint32_t lengths_column = none;
  };

  struct Column {
    std::string path;
    /// One array for the whole batch. Otherwise each row has its own value here, which may be a container or absent.
    bool stacked = false;
    /// In an open layout: the rows differ here, which is an error if they hold numbers.
    bool disagrees = false;
    /// `none` unless all rows agree on it.
    DType dtype = DType::none;
    // Of a stacked column:
    Form form = Form::array;
    /// With padding, the least.
    std::vector<uint64_t> row_shape;
    std::optional<Padded> padding;
    /// One of `stacked_types`, or empty.
    std::string type_name;
    /// Whether it is the lengths of a padded column, and so in no element.
    bool added = false;
  };

  /// A container, or (of kind `leaf`) a column. Dicts keep the selected keys; tuples and lists keep their positions,
  /// with a column of `none` for what was not selected.
  struct Node {
    NodeKind kind = NodeKind::leaf;
    Key key;
    std::string type_name;
    uint32_t column = none;
    std::vector<Node> children;
  };

  /// Where the parts of elements with one schema go.
  struct Binding {
    std::vector<uint32_t> node_of_column;
    std::vector<uint32_t> column_of_field;
  };

  /// Throws NotFound, listing the fields, for a path in `options` that no element has.
  BatchLayout(Summary summary, BatchOptions options, Of of = Of::dataset);

  /// Otherwise it is an open layout that only each batch's rows can decide, and has nothing but its options.
  bool settled() const { return settled_; }
  const Selection& selection() const { return selection_; }
  const Node& root() const { return root_; }
  const std::vector<Column>& columns() const { return columns_; }
  const BatchOptions& options() const { return options_; }
  /// Throws DataLoss if the summary does not cover the schema.
  Binding bind(const Schema& schema) const;

 private:
  /// Mirrors the summary, unlike Node, which leaves out what was not selected.
  struct Route {
    uint32_t column = none;
    bool selected = false;
    std::vector<Route> children;
  };

  Node plan(const Summary& summary, const std::string& path, bool selected, bool ragged, Route& route);
  Column plan_column(const Summary& summary, const std::string& path, bool ragged);
  void add_lengths(Node& dict, const std::string& path, size_t first_column);
  const Pad* pad_for(const std::string& path) const;
  void bind_node(const Schema& schema, uint32_t node, const Summary& summary, const Route& route, Binding& out) const;

  Summary summary_;
  BatchOptions options_;
  Selection selection_;
  bool settled_ = true;
  std::vector<Column> columns_;
  Route route_;
  Node root_;
};

}  // namespace tensorstash
