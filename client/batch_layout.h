#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/summary.h"

namespace tensorstash {

struct BatchOptions {
  /// The paths to read; a container's path takes all that is in it. Everything, if unset.
  std::optional<std::vector<std::string>> fields;
  /// Paths to give element by element, even where they could be stacked.
  std::vector<std::string> ragged;
};

/// The structure of a dataset's batches: its containers, with a column at each leaf.
class BatchLayout {
 public:
  static constexpr uint32_t none = ~uint32_t{0};

  struct Column {
    std::string path;
    /// One array for the whole batch. Otherwise each row has its own value here, which may be a container or absent.
    bool stacked = false;
    // Of a stacked column:
    Form form = Form::array;
    DType dtype = DType::none;
    std::vector<uint64_t> row_shape;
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
  BatchLayout(Summary summary, const BatchOptions& options);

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
  void bind_node(const Schema& schema, uint32_t node, const Summary& summary, const Route& route, Binding& out) const;

  Summary summary_;
  BatchOptions options_;
  std::vector<Column> columns_;
  Route route_;
  Node root_;
};

}  // namespace tensorstash
