#include "client/python/flattener.h"

#include <algorithm>

#include "client/python/arrays.h"
#include "codec/limits.h"

namespace tensorstash::python {
namespace {

/// As `Kind` in _types.py.
enum class Kind : uint8_t { unknown, mapping, list, named_tuple, tensor, custom };

void expect_same_size(bool same) {
  if (!same) fail(Code::invalid_argument, "a container changed its size while it was being stored");
}

Utf8 key_text(nb::handle key) {
  return PyUnicode_CheckExact(key.ptr()) ? Utf8(key) : Utf8(owned(PyObject_Str(key.ptr())));
}

}  // namespace

void Flattener::clear() {
  builder_.clear();
  schemas_.clear();
  dimensions_.clear();
  leaves_.clear();
  tensors_.clear();
  ends_.clear();
  levels_.clear();
  total_bytes_ = element_bytes_ = nodes_ = 0;
  outline_ = nullptr;
}

void Flattener::add_value(nb::handle value, std::string_view path) {
  root_path_ = path;
  walk(value);
}

void Flattener::add_schema(std::string_view serialized) {
  flush_schema();
  schemas_.put(bytes_of(serialized));
}

size_t Flattener::add_placeholder(Form form, DType dtype, Shape shape) {
  leaves_.emplace_back(dimensions_).describe_as(form, dtype, shape);
  accept_last_leaf();
  return leaves_.size() - 1;
}

void Flattener::end_element() {
  check_element_bytes(element_bytes_);
  flush_schema();
  ends_.push_back({schemas_.size(), leaves_.size()});
  total_bytes_ += element_bytes_;
  element_bytes_ = nodes_ = 0;
}

Outline Flattener::outline(nb::handle batch) {
  Outline result;
  outline_ = &result;
  add_value(batch);
  result.schema_after = text_of(builder_.serialized());
  clear();
  return result;
}

void Flattener::lay_out() {
  for (Leaf& leaf : leaves_) tensors_.push_back(leaf.lay_out());
}

Bytes Flattener::schema(size_t element) const {
  const size_t start = element == 0 ? 0 : ends_[element - 1].schema;
  return schemas_.bytes().subspan(start, ends_[element].schema - start);
}

std::span<const Tensor> Flattener::fields(size_t element) const {
  const size_t start = element == 0 ? 0 : ends_[element - 1].leaves;
  return std::span(tensors_).subspan(start, ends_[element].leaves - start);
}

// The schema's parser checks the limits on nodes, nesting and size too. Here they bound the walk itself, which shared
// references could otherwise make exponential or endless.
void Flattener::walk(nb::handle value) {
  if (++nodes_ > limits::nodes) {
    fail(Code::out_of_range, "at {}: an element may have at most {} fields and containers; gather values into arrays",
         where(), limits::nodes);
  }
  if (PyDict_CheckExact(value.ptr())) return walk_dict(value);
  if (PyTuple_CheckExact(value.ptr())) return walk_sequence(value, NodeKind::tuple);
  if (outline_ != nullptr) {
    const bool is_column = is_plain_array(value) || PyList_CheckExact(value.ptr()) || value.is_none();
    return is_column ? add_gap(value) : walk_other(value);
  }
  try {
    if (leaves_.emplace_back(dimensions_).measure(value, element_bytes_)) return accept_last_leaf();
  } catch (const Unstorable& reason) {
    raise(PyExc_TypeError, fmt::format("{} {}", where(), reason.what()));
  }
  leaves_.pop_back();
  PyList_CheckExact(value.ptr()) ? walk_sequence(value, NodeKind::list) : walk_other(value);
}

void Flattener::walk_dict(nb::handle dict) {
  Py_ssize_t left = PyDict_GET_SIZE(dict.ptr());
  open(dict, NodeKind::dict, left);
  Py_ssize_t cursor = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  while (PyDict_Next(dict.ptr(), &cursor, &key, &value) != 0) {
    const nb::object held_key = nb::borrow(key);
    const nb::object held_value = nb::borrow(value);
    add_key(key);
    walk(value);
    --left;
  }
  expect_same_size(left == 0);
  levels_.pop_back();
}

void Flattener::walk_sequence(nb::handle sequence, NodeKind kind, std::string_view type_name, nb::handle keys) {
  const Py_ssize_t size = Py_SIZE(sequence.ptr());
  expect_same_size(!keys.is_valid() || Py_SIZE(keys.ptr()) == size);
  open(sequence, kind, size, type_name);
  for (Py_ssize_t i = 0; i < size; ++i) {
    levels_.back().position = i;
    if (keys.is_valid()) add_key(PyTuple_GET_ITEM(keys.ptr(), i));
    walk(nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), i)));
    expect_same_size(Py_SIZE(sequence.ptr()) == size);
  }
  levels_.pop_back();
}

void Flattener::walk_other(nb::handle value) {
  const nb::object handler = call(hooks().handler_for, value.type());
  const auto kind = static_cast<Kind>(nb::cast<int>(handler[0]));
  const Utf8 type_name(handler[1]);
  const nb::object detail = handler[2];
  if (kind == Kind::mapping) return walk_dict(call(reinterpret_cast<PyObject*>(&PyDict_Type), value));
  if (kind == Kind::list) return walk_sequence(value, NodeKind::list);
  if (kind == Kind::named_tuple) {
    const bool has_attributes = Py_TYPE(value.ptr())->tp_dictoffset != 0 && nb::len(nb::getattr(value, "__dict__")) > 0;
    if (!has_attributes) return walk_sequence(value, NodeKind::named_tuple, type_name.view(), detail);
  }
  if (outline_ != nullptr) {
    if (kind == Kind::tensor) return add_gap(value);
    if (PySequence_Contains(hooks().stacked_types.ptr(), nb::object(handler[1]).ptr()) == 1) {
      return add_gap(call(hooks().unstack, value));
    }
    raise(PyExc_TypeError,
          fmt::format("{} has the type {}; in a batch, a column is an array, a tensor, or a list with a value "
                      "for each element",
                      where(), Py_TYPE(value.ptr())->tp_name));
  }
  if (kind == Kind::tensor) {
    try {
      leaves_.emplace_back(dimensions_).measure_tensor(value);
    } catch (const Unstorable& reason) {
      raise(PyExc_TypeError, fmt::format("{} {}", where(), reason.what()));
    }
    return accept_last_leaf();
  }
  if (kind != Kind::custom) {
    raise(PyExc_TypeError, fmt::format("{} has the type {}, which tensorstash does not know; convert the value, or "
                                       "say how to store it with ts.register(cls, encode, decode)",
                                       where(), type_name.view()));
  }
  open(value, NodeKind::custom, 1, type_name.view());
  walk(call(detail, value));
  levels_.pop_back();
}

void Flattener::open(nb::handle container, NodeKind kind, Py_ssize_t children, std::string_view type_name) {
  if (levels_.size() == limits::nesting) {
    // Name the first container that comes up again, if one does.
    for (auto level = levels_.begin(); level != levels_.end(); ++level) {
      if (std::ranges::find(level + 1, levels_.end(), level->container, &Level::container) == levels_.end()) continue;
      levels_.erase(level, levels_.end());
      fail(Code::out_of_range, "{} contains itself, so it nests without end", where());
    }
    fail(Code::out_of_range, "at {}: an element may nest at most {} containers deep", where(), limits::nesting);
  }
  builder_.open(kind, static_cast<size_t>(children), type_name);
  levels_.push_back({.container = container.ptr()});
}

void Flattener::add_key(nb::handle key) {
  const bool integer = PyLong_CheckExact(key.ptr());
  if (!integer && !PyUnicode_CheckExact(key.ptr())) {
    levels_.pop_back();
    raise(PyExc_TypeError,
          fmt::format("{} has a key of type {}; keys must be str or int", where(), Py_TYPE(key.ptr())->tp_name));
  }
  const Utf8 text = key_text(key);
  if (builder_.serialized().size() + text.view().size() > limits::schema_bytes) {
    fail(Code::out_of_range, "an element's keys and structure are over the limit of {} bytes", limits::schema_bytes);
  }
  builder_.key(text.view(), integer);
  levels_.back().key = key.ptr();
}

void Flattener::accept_last_leaf() {
  const Leaf& leaf = leaves_.back();
  builder_.leaf(leaf.form(), leaf.dtype(), leaf.shape().size());
  element_bytes_ = checked_sum(element_bytes_, leaf.size_bytes());
}

void Flattener::add_gap(nb::handle column) {
  outline_->gaps.push_back({std::string(text_of(builder_.serialized())), path(), nb::borrow(column)});
  builder_.clear();
}

void Flattener::flush_schema() {
  schemas_.put(builder_.serialized());
  builder_.clear();
}

std::string Flattener::path() const {
  std::string path(root_path_);
  for (const Level& level : levels_) {
    if (level.key != nullptr) {
      path = join_path(path, key_text(level.key).view());
    } else if (level.position >= 0) {
      path = join_path(path, std::to_string(level.position));
    }
  }
  return path;
}

std::string Flattener::where() const {
  const std::string field = path();
  return field.empty() ? "the element" : "field " + quote(field);
}

}  // namespace tensorstash::python
