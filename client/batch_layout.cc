#include "client/batch_layout.h"

#include <algorithm>
#include <set>

#include "codec/fail.h"

namespace tensorstash {
namespace {

constexpr size_t listed_paths_max = 20;

/// Whether a batch gives this node as one column, and does not look inside it.
bool is_column(const Summary& node) {
  return node.kind == NodeKind::leaf || node.kind == NodeKind::mixed || node.kind == NodeKind::custom;
}

bool contains(const std::vector<std::string>& paths, const std::string& path) {
  return std::find(paths.begin(), paths.end(), path) != paths.end();
}

void collect_paths(const Summary& node, const std::string& path, std::set<std::string>& paths) {
  paths.insert(path);
  if (is_column(node)) return;
  for (const Summary& child : node.children) collect_paths(child, join_path(path, child.key.text), paths);
}

void check_paths(const Summary& summary, const std::vector<std::string>& wanted) {
  if (wanted.empty() || summary.empty()) return;
  std::set<std::string> paths;
  collect_paths(summary, {}, paths);
  for (const std::string& path : wanted) {
    if (paths.contains(path)) continue;
    std::string list;
    size_t listed = 0;
    for (auto it = std::next(paths.begin()); it != paths.end() && listed < listed_paths_max; ++it, ++listed) {
      list += (list.empty() ? "" : ", ") + quote(*it);
    }
    fail(Code::not_found, "there is no field {}; {}{}", quote(path),
         list.empty() ? "the elements have no fields in common" : "the fields are " + list,
         paths.size() > listed + 1 ? ", and more" : "");
  }
}

}  // namespace

BatchLayout::BatchLayout(Summary summary, const BatchOptions& options)
    : summary_(std::move(summary)), options_(options) {
  if (options.fields) check_paths(summary_, *options.fields);
  check_paths(summary_, options.ragged);
  root_ = plan(summary_, {}, !options.fields, false, route_);
}

BatchLayout::Node BatchLayout::plan(const Summary& summary, const std::string& path, bool selected, bool ragged,
                                    Route& route) {
  selected = selected || contains(*options_.fields, path);
  ragged = ragged || contains(options_.ragged, path);
  route.selected = selected;
  const bool sometimes_absent = summary.elements < summary_.elements;
  // An empty container that only some elements have would otherwise appear to be in all.
  if (is_column(summary) || (summary.children.empty() && sometimes_absent)) {
    if (!selected) return {.key = summary.key};
    Column column{.path = path};
    column.stacked = summary.kind == NodeKind::leaf && !ragged && !sometimes_absent &&
                     is_stackable(summary.form, summary.dtype) &&
                     std::find(summary.shape.begin(), summary.shape.end(), Summary::varies) == summary.shape.end();
    if (column.stacked) {
      column.form = summary.form;
      column.dtype = summary.dtype;
      column.row_shape.assign(summary.shape.begin(), summary.shape.end());
    }
    route.column = static_cast<uint32_t>(columns_.size());
    columns_.push_back(std::move(column));
    return {.key = summary.key, .column = route.column};
  }

  Node node{.kind = summary.kind, .key = summary.key, .type_name = summary.type_name};
  route.children.resize(summary.children.size());
  for (size_t i = 0; i < summary.children.size(); ++i) {
    const Summary& child = summary.children[i];
    Node planned = plan(child, join_path(path, child.key.text), selected, ragged, route.children[i]);
    if (route.children[i].selected) {
      route.selected = true;
      node.children.push_back(std::move(planned));
    } else if (summary.kind != NodeKind::dict) {
      node.children.push_back({.key = child.key});
    }
  }
  return node;
}

BatchLayout::Binding BatchLayout::bind(const Schema& schema) const {
  Binding binding{std::vector<uint32_t>(columns_.size(), none), std::vector<uint32_t>(schema.fields().size(), none)};
  bind_node(schema, 0, summary_, route_, binding);
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!columns_[i].stacked) continue;
    const uint32_t position = binding.node_of_column[i];
    const bool is_leaf = position != none && schema.nodes()[position].kind == NodeKind::leaf;
    if (!is_leaf || schema.fields()[schema.nodes()[position].first_field].dtype != columns_[i].dtype) {
      fail(Code::data_loss, "an element's field {} is not what the manifest says", quote(columns_[i].path));
    }
  }
  return binding;
}

void BatchLayout::bind_node(const Schema& schema, uint32_t node, const Summary& summary, const Route& route,
                            Binding& out) const {
  if (!route.selected) return;
  const tensorstash::Node& found = schema.nodes()[node];
  if (route.column != none) {
    out.node_of_column[route.column] = node;
    std::fill(out.column_of_field.begin() + found.first_field, out.column_of_field.begin() + found.end_field,
              route.column);
    return;
  }
  bool covered = found.kind == summary.kind;
  for (uint32_t child = node + 1; covered && child < found.end; child = schema.nodes()[child].end) {
    const size_t position = summary.find_child(schema.nodes()[child].key);
    covered = position < summary.children.size();
    if (covered) bind_node(schema, child, summary.children[position], route.children[position], out);
  }
  if (!covered) {
    fail(Code::data_loss, "an element's structure at {} is not what the manifest says", quote(schema.path(node)));
  }
}

}  // namespace tensorstash
