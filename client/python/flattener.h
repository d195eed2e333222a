#pragma once

#include <string>
#include <vector>

#include "client/python/leaf.h"

namespace tensorstash::python {

/// The containers of a batch, with a gap in their schema wherever a column stands.
struct Outline {
  struct Gap {
    std::string schema_before;
    std::string path;
    nb::object column;
  };
  std::vector<Gap> gaps;
  std::string schema_after;
};

/// Turns Python values into the schemas and tensors that a Writer takes. It holds any number of elements, so that all
/// can be checked before one is stored.
class Flattener {
 public:
  Flattener() = default;
  Flattener(const Flattener&) = delete;
  Flattener& operator=(const Flattener&) = delete;
  ~Flattener() = default;

  /// Lets go of every value. Call it after any exception.
  void clear();

  // An element is made of these, in the order of its schema.
  /// Throws TypeError for what cannot be stored, and OutOfRange past a limit. Copies nothing.
  void add_value(nb::handle value, std::string_view path = {});
  void add_schema(std::string_view serialized);
  /// Adds a field whose data the caller will set, and returns its position in `all_fields`.
  size_t add_placeholder(Form form, DType dtype, Shape shape);
  void end_element();

  /// Walks the containers of a batch. Adds nothing.
  Outline outline(nb::handle batch);

  /// Makes the tensors, copying those values that do not lie as they are stored.
  void lay_out();

  size_t size() const { return ends_.size(); }
  uint64_t total_bytes() const { return total_bytes_ + schemas_.size(); }
  Bytes schema(size_t element) const;
  std::span<const Tensor> fields(size_t element) const;
  std::span<Tensor> all_fields() { return tensors_; }

 private:
  /// A container that is being walked, and the child that it has come to.
  struct Level {
    PyObject* container = nullptr;
    PyObject* key = nullptr;
    Py_ssize_t position = -1;
  };
  struct End {
    size_t schema = 0;
    size_t leaves = 0;
  };

  void walk(nb::handle value);
  void walk_dict(nb::handle dict);
  void walk_sequence(nb::handle sequence, NodeKind kind, std::string_view type_name = {}, nb::handle keys = {});
  void walk_other(nb::handle value);
  void open(nb::handle container, NodeKind kind, Py_ssize_t children, std::string_view type_name = {});
  void add_key(nb::handle key);
  void accept_last_leaf();
  void add_gap(nb::handle column);
  void flush_schema();
  std::string path() const;
  std::string where() const;

  SchemaBuilder builder_;
  Buffer schemas_;
  std::vector<uint64_t> dimensions_;
  std::vector<Leaf> leaves_;
  std::vector<Tensor> tensors_;
  std::vector<End> ends_;
  uint64_t total_bytes_ = 0;

  // Of the element that is being added:
  uint64_t element_bytes_ = 0;
  size_t nodes_ = 0;
  std::string_view root_path_;
  std::vector<Level> levels_;
  /// Set while the walk is of a batch.
  Outline* outline_ = nullptr;
};

}  // namespace tensorstash::python
