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

bool varies(const Summary& leaf) { return std::ranges::count(leaf.shape, Summary::varies) > 0; }

/// Whether all elements agree on everything that decides a layout.
bool is_uniform(const Summary& node, uint64_t elements) {
  if (node.kind == NodeKind::mixed || node.elements < elements) return false;
  if (node.kind == NodeKind::leaf) return !is_stackable(node.form, node.dtype) || !varies(node);
  return std::ranges::all_of(node.children, [&](const Summary& child) { return is_uniform(child, elements); });
}

void check_options(const Summary& summary, const BatchOptions& options) {
  std::vector<std::string> paths = options.fields.value_or(std::vector<std::string>());
  if (!options.open) {
    paths.insert(paths.end(), options.ragged.begin(), options.ragged.end());
  } else {
    // `ragged` is how to name a field that a whole batch may lack.
    std::erase_if(paths, [&](const std::string& path) { return contains(options.ragged, path); });
  }
  for (const Pad& pad : options.pad) {
    if (contains(options.ragged, pad.path)) {
      fail(Code::invalid_argument, "field {} is named in both ragged= and pad=", quote(pad.path));
    }
    paths.push_back(pad.path);
  }
  check_paths(summary, paths);
}

[[noreturn]] void fail_to_pad(const std::string& path) {
  fail(Code::invalid_argument,
       "field {} cannot be padded: that takes an array or a list of numbers, with one dtype and rank throughout",
       quote(path));
}

void plan_padding(const Pad& pad, const Summary& leaf, BatchLayout::Column& column) {
  const size_t rank = leaf.shape.size();
  const auto axis = static_cast<size_t>(pad.axis + (pad.axis < 0 ? static_cast<int64_t>(rank) : 0));
  if (axis >= rank || pad.to.size() > rank - axis) {
    fail(Code::invalid_argument, "field {} has {} axes, too few for its Pad", quote(pad.path), rank);
  }
  column.padding = {Filler(pad.value, leaf.dtype, "the value to pad field " + quote(pad.path) + " with"),
                    std::vector(rank, ~uint64_t{0}), axis};
  for (const int64_t size : leaf.shape) column.row_shape.push_back(static_cast<uint64_t>(std::max<int64_t>(size, 0)));
  for (size_t i = 0; i < pad.to.size(); ++i) {
    if (pad.to[i]) column.row_shape[axis + i] = column.padding->most[axis + i] = *pad.to[i];
  }
}

}  // namespace

BatchLayout::BatchLayout(Summary summary, BatchOptions options, Of of)
    : summary_(std::move(summary)), options_(std::move(options)), selection_{options_.fields} {
  settled_ = of == Of::one_batch || (of == Of::dataset && (!options_.open || is_uniform(summary_, summary_.elements)));
  if (!settled_) return;
  check_options(summary_, options_);
  root_ = plan(summary_, {}, !options_.fields, false, route_);
  for (const Column& column : columns_) {
    if (column.padding && column.padding->lengths_column == none && !pad_for(column.path)->lengths.empty()) {
      fail(Code::invalid_argument, "field {} is in no dict, so there is no place for its lengths", quote(column.path));
    }
  }
}

const Pad* BatchLayout::pad_for(const std::string& path) const {
  const auto found = std::ranges::find(options_.pad, path, &Pad::path);
  return found == options_.pad.end() || summary_.empty() ? nullptr : &*found;
}

BatchLayout::Column BatchLayout::plan_column(const Summary& summary, const std::string& path, bool ragged) {
  const bool wraps = summary.kind == NodeKind::custom && summary.children.size() == 1 &&
                     contains(options_.stacked_types, summary.type_name);
  const Summary& leaf = wraps ? summary.children[0] : summary;
  const bool numeric = leaf.kind == NodeKind::leaf && is_stackable(leaf.form, leaf.dtype);
  Column column{.path = path, .dtype = leaf.dtype, .form = leaf.form, .type_name = wraps ? summary.type_name : ""};
  if (const Pad* const pad = pad_for(path)) {
    if (!numeric || leaf.shape.empty()) fail_to_pad(path);
    column.stacked = true;
    plan_padding(*pad, leaf, column);
  } else if (!ragged) {
    column.stacked = numeric && summary.elements == summary_.elements && !varies(leaf);
    column.disagrees = options_.open && !column.stacked && (numeric || leaf.kind == NodeKind::mixed);
    if (column.stacked) column.row_shape.assign(leaf.shape.begin(), leaf.shape.end());
  }
  return column;
}

void BatchLayout::add_lengths(Node& dict, const std::string& path, size_t first_column) {
  for (size_t i = first_column, end = columns_.size(); i < end; ++i) {
    if (!columns_[i].padding || columns_[i].padding->lengths_column != none) continue;
    const Key key{pad_for(columns_[i].path)->lengths};
    if (key.text.empty()) continue;
    if (std::ranges::count(dict.children, key, &Node::key) > 0) {
      fail(Code::invalid_argument, "the lengths of field {} cannot be named {}, as another field is",
           quote(columns_[i].path), quote(key.text));
    }
    columns_[i].padding->lengths_column = static_cast<uint32_t>(columns_.size());
    dict.children.push_back({.key = key, .column = columns_[i].padding->lengths_column});
    const Form form = columns_[i].form;
    columns_.push_back(
        {.path = join_path(path, key.text), .stacked = true, .dtype = DType::int64, .form = form, .added = true});
  }
}

BatchLayout::Node BatchLayout::plan(const Summary& summary, const std::string& path, bool selected, bool ragged,
                                    Route& route) {
  selected = selected || contains(*options_.fields, path);
  ragged = ragged || contains(options_.ragged, path);
  route.selected = selected;
  // An empty container that only some elements have would otherwise appear to be in all.
  const bool empty_at_times = summary.children.empty() && summary.elements < summary_.elements;
  // That the lists of one batch have the same length says nothing of the next.
  const bool ragged_list = options_.open && ragged && selected && summary.kind == NodeKind::list;
  if (is_column(summary) || empty_at_times || ragged_list) {
    if (!selected) return {.key = summary.key};
    route.column = static_cast<uint32_t>(columns_.size());
    columns_.push_back(plan_column(summary, path, ragged));
    return {.key = summary.key, .column = route.column};
  }
  if (pad_for(path) != nullptr) fail_to_pad(path);

  const size_t first_column = columns_.size();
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
  if (summary.kind == NodeKind::dict) add_lengths(node, path, first_column);
  return node;
}

BatchLayout::Binding BatchLayout::bind(const Schema& schema) const {
  Binding binding{std::vector<uint32_t>(columns_.size(), none), std::vector<uint32_t>(schema.fields().size(), none)};
  bind_node(schema, 0, summary_, route_, binding);
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    const uint32_t position = binding.node_of_column[i];
    if (!column.stacked || column.added || (column.padding && position == none)) continue;
    const tensorstash::Node* const leaf =
        position == none ? nullptr : &schema.nodes()[position] + (schema.nodes()[position].kind == NodeKind::custom);
    if (leaf == nullptr || leaf->kind != NodeKind::leaf || schema.fields()[leaf->first_field].dtype != column.dtype ||
        schema.fields()[leaf->first_field].rank != column.row_shape.size()) {
      fail(Code::data_loss, "an element's field {} is not what the manifest says", quote(column.path));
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
