#include "client/python/rows.h"

#include "client/python/arrays.h"

namespace tensorstash::python {
namespace {

/// Whether each row can be stored from where it lies, though the rows may be apart, as in `array[::2]`.
bool has_contiguous_rows(PyArrayObject* array) {
  auto step = static_cast<npy_intp>(PyArray_ITEMSIZE(array));
  for (int axis = PyArray_NDIM(array) - 1; axis > 0; --axis) {
    if (PyArray_STRIDE(array, axis) != step) return false;
    step *= PyArray_DIM(array, axis);
  }
  return PyArray_ISNOTSWAPPED(array) && PyArray_TYPE(array) != NPY_VOID;
}

/// Whether the rows look like `[images, labels]`, as torch's DataLoader collates tuples.
bool could_be_columns(const Flattener& rows) {
  bool unlike = false;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (static_cast<NodeKind>(rows.schema(row).front()) != NodeKind::leaf) return false;
    const Tensor& field = rows.fields(row).front();
    const Tensor& first = rows.fields(0).front();
    if (field.shape.empty() || field.shape.front() == 0 || field.shape.front() != first.shape.front()) return false;
    unlike = unlike || field.dtype != first.dtype || field.shape.size() != first.shape.size();
  }
  return unlike;
}

}  // namespace

Rows::Rows(nb::handle batch) : outline_(flattener_.outline(batch)) {
  const Outline::Gap* first = nullptr;
  for (const Outline::Gap& gap : outline_.gaps) {
    if (gap.column.is_none()) continue;
    const size_t size = add_column(gap);
    if (first == nullptr) {
      first = &gap;
      size_ = size;
    } else if (size != size_) {
      fail(
          Code::invalid_argument,
          "field {} of the batch has {} rows, but {} has {} (a list counts as rows; a tuple or ts.FieldList as fields)",
          quote(gap.path), size, quote(first->path), size_);
    }
  }
  if (first == nullptr) fail(Code::invalid_argument, "the batch has no array or list that gives its number of rows");
  for (size_t row = 0; row < size_ && (row == 0 || rows_differ_); ++row) flatten_row(row);
  flattener_.lay_out();
  for (Stack& stack : stacks_) locate(stack);
  if (PyList_CheckExact(batch.ptr()) && could_be_columns(flattener_)) {
    fail(Code::invalid_argument,
         "this list holds unlike arrays of one length, which may be {0} fields or {0} elements; pass tuple(batch) for "
         "fields, or append each element",
         size_);
  }
}

size_t Rows::add_column(const Outline::Gap& gap) {
  const bool is_array = is_plain_array(gap.column);
  Leaf whole(dimensions_);
  if (is_array && dtype_of(PyArray_DESCR(as_array(gap.column))) != DType::none) {
    whole.measure(gap.column, 0);
  } else if (is_array || PyList_CheckExact(gap.column.ptr())) {
    rows_differ_ = true;
    if (!is_array || PyArray_NDIM(as_array(gap.column)) > 0) return nb::len(gap.column);
  } else {
    try {
      whole.measure_tensor(gap.column);
    } catch (const Unstorable& reason) {
      raise(PyExc_TypeError, fmt::format("field {} {}", quote(gap.path), reason.what()));
    }
  }
  if (whole.shape().empty()) fail(Code::invalid_argument, "field {} of the batch is 0-d: no rows", quote(gap.path));
  stacks_.push_back({&gap, std::move(whole)});
  return stacks_.back().whole.shape().front();
}

void Rows::flatten_row(size_t row) {
  auto stack = stacks_.begin();
  for (const Outline::Gap& gap : outline_.gaps) {
    flattener_.add_schema(gap.schema_before);
    if (stack != stacks_.end() && stack->gap == &gap) {
      const Leaf& whole = (stack++)->whole;
      const Shape shape = whole.shape().subspan(1);
      const Form form = whole.form() == Form::array && shape.empty() ? Form::scalar : whole.form();
      placeholders_.push_back(flattener_.add_placeholder(form, whole.dtype(), shape));
    } else if (gap.column.is_none()) {
      flattener_.add_value(gap.column, gap.path);
    } else {
      flattener_.add_value(owned(PySequence_GetItem(gap.column.ptr(), static_cast<Py_ssize_t>(row))), gap.path);
    }
  }
  flattener_.add_schema(outline_.schema_after);
  flattener_.end_element();
}

void Rows::locate(Stack& stack) const {
  if (size_ == 0) return;
  const nb::handle column = stack.gap->column;
  if (is_plain_array(column) && has_contiguous_rows(as_array(column))) {
    stack.data = static_cast<const uint8_t*>(PyArray_DATA(as_array(column)));
    stack.step = PyArray_STRIDE(as_array(column), 0);
  } else {
    stack.data = stack.whole.lay_out().data.data();
    stack.step = static_cast<ptrdiff_t>(stack.whole.size_bytes() / size_);
  }
}

Rows::Row Rows::operator[](size_t row) {
  const size_t element = rows_differ_ ? row : 0;
  for (size_t i = 0; i < stacks_.size(); ++i) {
    Bytes& data = flattener_.all_fields()[placeholders_[element * stacks_.size() + i]].data;
    data = {stacks_[i].data + static_cast<ptrdiff_t>(row) * stacks_[i].step, data.size()};
  }
  return {flattener_.schema(element), flattener_.fields(element)};
}

}  // namespace tensorstash::python
