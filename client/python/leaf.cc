#include "client/python/leaf.h"

#include <algorithm>

#include "client/python/arrays.h"
#include "codec/byte_order.h"

namespace tensorstash::python {
namespace {

/// Another thread or an encoder may change a value between its measuring and its packing.
void expect_unchanged(bool unchanged) {
  if (!unchanged) fail(Code::invalid_argument, "an element was changed while it was being stored");
}

std::span<PyObject*> items_of(nb::handle list) {
  return {PySequence_Fast_ITEMS(list.ptr()), static_cast<size_t>(PyList_GET_SIZE(list.ptr()))};
}

bool is_variant(const PyTypeObject* type) { return reinterpret_cast<const PyObject*>(type) == hooks().variant.ptr(); }

/// The dtype of a builtin scalar's type, or `none`.
DType builtin_dtype(const PyTypeObject* type) {
  if (type == &PyLong_Type) return DType::int64;
  if (type == &PyUnicode_Type) return DType::text;
  if (type == &PyFloat_Type) return DType::float64;
  if (type == &PyBytes_Type) return DType::bytes;
  if (type == &PyBool_Type) return DType::boolean;
  return is_variant(type) ? DType::variant : DType::none;
}

/// Writes a builtin int, float or bool. Returns false for an int that does not fit.
bool store_number(PyObject* value, DType dtype, void* out) {
  int overflow = 0;
  auto* const to = static_cast<uint8_t*>(out);
  if (dtype == DType::int64) {
    store<int64_t>(PyLong_AsLongLongAndOverflow(value, &overflow), to);
  } else if (dtype == DType::float64) {
    store(PyFloat_AS_DOUBLE(value), to);
  } else {
    store(value == Py_True, to);
  }
  return overflow == 0;
}

/// The dtype of a numeric NumPy scalar that is not of a subclass, or `none`.
DType scalar_dtype(PyObject* value) {
  if (!PyArray_IsScalar(value, Generic)) return DType::none;
  const nb::object descr = owned(PyArray_DescrFromScalar(value));
  return as_descr(descr)->typeobj == Py_TYPE(value) ? dtype_of(as_descr(descr)) : DType::none;
}

/// Unlike PyArray_ISNOTSWAPPED, this looks into a structured dtype.
bool is_big_endian(nb::handle array) { return !nb::cast<bool>(nb::getattr(nb::getattr(array, "dtype"), "isnative")); }

void store_scalar(PyObject* value, DType dtype, void* out) {
  if (is_builtin_to_numpy(dtype)) return PyArray_ScalarAsCtype(value, out);
  const nb::object array = owned(PyArray_FromScalar(value, nullptr));
  std::memcpy(out, PyArray_DATA(as_array(array)), item_bytes(dtype));
  if (is_big_endian(array)) swap_bytes(dtype, {static_cast<uint8_t*>(out), item_bytes(dtype)});
}

/// Calls `visit` with a str, or with each item of a list or of an array of objects or strings.
template <typename Visit>
void for_each_item(nb::handle source, const Visit& visit) {
  if (PyUnicode_Check(source.ptr())) {
    visit(source);
  } else if (PyList_Check(source.ptr())) {
    for (PyObject* item : items_of(source)) visit(nb::handle(item));
  } else if (PyArrayObject* const array = as_array(source); PyArray_SIZE(array) > 0) {
    for_each_address(
        array, [&](const char* address) { visit(owned(PyArray_GETITEM(array, address))); }, PyArray_BYTES(array));
  }
}

std::string dtype_text(nb::handle array) { return Utf8(nb::str(nb::handle(nb::getattr(array, "dtype")))).string(); }

}  // namespace

bool Leaf::measure(nb::handle value, uint64_t bytes_before) {
  if (is_plain_array(value)) {
    measure_array(value, bytes_before);
  } else if (PyUnicode_CheckExact(value.ptr()) || PyBytes_CheckExact(value.ptr()) || is_variant(Py_TYPE(value.ptr()))) {
    measure_string(value, Form::builtin, bytes_before);
  } else if (PyList_CheckExact(value.ptr())) {
    return measure_list(value, bytes_before);
  } else {
    return value.is_none() || measure_builtin(value) || measure_scalar(value, bytes_before);
  }
  return true;
}

void Leaf::describe_as(Form form, DType dtype, Shape shape) {
  form_ = form;
  dtype_ = dtype;
  rank_ = shape.size();
  for (const uint64_t dimension : shape) dimensions_->push_back(dimension);
  size_bytes_ = checked_size(shape, is_string(dtype) && rank_ > 0 ? sizeof(uint32_t) : item_bytes(dtype));
}

bool Leaf::measure_builtin(nb::handle value) {
  const DType dtype = builtin_dtype(Py_TYPE(value.ptr()));
  if (dtype == DType::none) return false;
  if (store_number(value.ptr(), dtype, number_.data())) {
    describe_as(Form::builtin, dtype, {});
    packing_ = Packing::number;
  } else {
    measure_string(owned(PyNumber_ToBase(value.ptr(), 16)), Form::big_integer, 0);
  }
  return true;
}

void Leaf::measure_string(nb::handle value, Form form, uint64_t bytes_before) {
  source_ = nb::borrow(value);
  if (PyBytes_Check(value.ptr())) {
    describe_as(form, is_variant(Py_TYPE(value.ptr())) ? DType::variant : DType::bytes, {});
    size_bytes_ = view_of_bytes(value).size();
    data_ = view_of_bytes(value).data();
    return;
  }
  check_element_bytes(bytes_before);
  describe_as(form, DType::text, {});
  size_bytes_ = Utf8::size_of(value);
  data_ = PyUnicode_DATA(value.ptr());
  if (!PyUnicode_IS_ASCII(value.ptr())) packing_ = Packing::strings;
}

void Leaf::measure_array(nb::handle value, uint64_t bytes_before) {
  PyArrayObject* const array = as_array(value);
  const int type = PyArray_TYPE(array);
  source_ = nb::borrow(value);
  if (type == NPY_OBJECT || type == NPY_VSTRING) return measure_strings(value, bytes_before);
  if (type == NPY_UNICODE || type == NPY_STRING) {
    const DType unit = type == NPY_UNICODE ? DType::uint32 : DType::uint8;
    std::vector<uint64_t> shape(shape_of(array).begin(), shape_of(array).end());
    shape.push_back(static_cast<uint64_t>(PyArray_ITEMSIZE(array)) / item_bytes(unit));
    describe_as(type == NPY_UNICODE ? Form::fixed_text : Form::fixed_bytes, unit, shape);
  } else if (const DType dtype = dtype_of(PyArray_DESCR(array)); dtype != DType::none) {
    describe_as(Form::array, dtype, shape_of(array));
  } else {
    throw Unstorable(fmt::format("is an array of dtype {}, which cannot be stored; convert it with astype or view",
                                 dtype_text(value)));
  }
  data_ = PyArray_DATA(array);
  // A structured dtype hides its byte order in its field.
  if (!PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISNOTSWAPPED(array) || type == NPY_VOID) packing_ = Packing::array;
}

void Leaf::measure_strings(nb::handle value, uint64_t bytes_before) {
  if (PyList_Check(value.ptr())) {
    describe_as(Form::list, DType::text, std::array<uint64_t, 1>{items_of(value).size()});
  } else if (PyArray_TYPE(as_array(value)) == NPY_OBJECT) {
    describe_as(Form::array, DType::text, shape_of(as_array(value)));
  } else if (nb::hasattr(nb::getattr(value, "dtype"), "na_object")) {
    throw Unstorable(fmt::format("is an array of dtype {}, whose missing values cannot be stored", dtype_text(value)));
  } else {
    describe_as(Form::string_array, DType::text, shape_of(as_array(value)));
  }
  packing_ = Packing::strings;
  check_element_bytes(checked_sum(bytes_before, size_bytes_));
  const PyTypeObject* first_type = nullptr;
  for_each_item(value, [&](nb::handle item) {
    const PyTypeObject* const type = Py_TYPE(item.ptr());
    if (first_type == nullptr) first_type = type;
    dtype_ = builtin_dtype(type);
    if (type != first_type || !is_string(dtype_)) {
      throw Unstorable(fmt::format(
          "is an array of objects that holds a {}; only all str or all bytes can be stored, so convert it with tolist",
          type->tp_name));
    }
    size_bytes_ += dtype_ == DType::text ? Utf8::size_of(item) : view_of_bytes(item).size();
    check_element_bytes(bytes_before + size_bytes_);
  });
}

bool Leaf::measure_scalar(nb::handle value, uint64_t bytes_before) {
  if (Py_IS_TYPE(value.ptr(), &PyUnicodeArrType_Type) || Py_IS_TYPE(value.ptr(), &PyStringArrType_Type)) {
    measure_string(value, Form::scalar, bytes_before);
    return true;
  }
  const DType dtype = scalar_dtype(value.ptr());
  if (dtype == DType::none) return false;
  describe_as(Form::scalar, dtype, {});
  store_scalar(value.ptr(), dtype, number_.data());
  packing_ = Packing::number;
  return true;
}

bool Leaf::measure_list(nb::handle list, uint64_t bytes_before) {
  check_element_bytes(bytes_before);
  source_ = nb::borrow(list);
  if (items_of(list).empty()) {
    describe_as(Form::list, DType::int64, std::array<uint64_t, 1>{0});
    return true;
  }
  const nb::object first = nb::borrow(items_of(list).front());
  const PyTypeObject* const type = Py_TYPE(first.ptr());
  const DType builtin = builtin_dtype(type);
  // Scalars of all structured dtypes have one type, so theirs does not show that they are alike.
  if (type == &PyVoidArrType_Type) return false;
  const DType dtype = builtin != DType::none ? builtin : scalar_dtype(first.ptr());
  const auto is_alike = [&](PyObject* item) {
    return Py_TYPE(item) == type && (builtin != DType::int64 || store_number(item, builtin, number_.data()));
  };
  if (dtype == DType::none || !std::ranges::all_of(items_of(list), is_alike)) return false;
  if (is_string(dtype)) {
    measure_strings(list, bytes_before);
  } else {
    describe_as(dtype == builtin ? Form::list : Form::scalar_list, dtype,
                std::array<uint64_t, 1>{items_of(list).size()});
    item_type_ = type;
    packing_ = Packing::numbers;
  }
  return true;
}

void Leaf::measure_tensor(nb::handle tensor) {
  const nb::object facts = call(hooks().inspect_tensor, tensor);
  if (PyUnicode_Check(facts.ptr())) throw Unstorable(Utf8(facts).string());
  const Utf8 name(facts[0]);
  const DType dtype = dtype_named(name.view()).value_or(DType::none);
  if (!is_numeric(dtype)) {
    throw Unstorable(fmt::format("is a tensor of dtype {}, which cannot be stored; convert it", name.view()));
  }
  std::vector<uint64_t> shape;
  for (const nb::handle dimension : facts[1]) shape.push_back(nb::cast<uint64_t>(dimension));
  describe_as(Form::torch, dtype, shape);
  source_ = nb::borrow(tensor);
  data_ = PyLong_AsVoidPtr(facts[2].ptr());
  if (data_ == nullptr && size_bytes_ > 0) packing_ = Packing::tensor;
}

Tensor Leaf::lay_out() {
  switch (std::exchange(packing_, Packing::none)) {
    case Packing::none:
      break;
    case Packing::number:
      data_ = number_.data();
      break;
    case Packing::array:
      source_ = owned(or_park([&] { return PyArray_FromArray(as_array(source_), nullptr, NPY_ARRAY_C_CONTIGUOUS); }));
      expect_unchanged(static_cast<uint64_t>(PyArray_NBYTES(as_array(source_))) == size_bytes_);
      data_ = PyArray_DATA(as_array(source_));
      if (is_big_endian(source_)) pack(&Leaf::pack_swapped);
      break;
    case Packing::tensor:
      source_ = call(hooks().copy_tensor, source_);
      expect_unchanged(nb::cast<uint64_t>(source_[2]) == size_bytes_);
      data_ = PyLong_AsVoidPtr(source_[1].ptr());
      break;
    case Packing::numbers:
      pack(&Leaf::pack_numbers);
      break;
    case Packing::strings:
      pack(&Leaf::pack_strings);
      break;
  }
  return {dtype_, shape(), {static_cast<const uint8_t*>(data_), size_bytes_}};
}

void Leaf::pack(void (Leaf::*fill)(uint8_t*) const) {
  nb::object packed = owned(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size_bytes_)));
  data_ = PyBytes_AS_STRING(packed.ptr());
  (this->*fill)(reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(packed.ptr())));
  source_ = std::move(packed);
}

void Leaf::pack_swapped(uint8_t* out) const {
  swap_bytes(dtype_, {static_cast<const uint8_t*>(PyArray_DATA(as_array(source_))), size_bytes_}, out);
}

void Leaf::pack_numbers(uint8_t* out) const {
  expect_unchanged(items_of(source_).size() == shape()[0]);
  const size_t step = item_bytes(dtype_);
  for (PyObject* item : items_of(source_)) {
    expect_unchanged(Py_TYPE(item) == item_type_);
    if (form_ == Form::list) {
      expect_unchanged(store_number(item, dtype_, out));
    } else {
      store_scalar(item, dtype_, out);
    }
    out += step;
  }
}

void Leaf::pack_strings(uint8_t* out) const {
  uint8_t* const end = out + size_bytes_;
  uint8_t* const lengths_end = out + (rank_ > 0 ? checked_size(shape(), sizeof(uint32_t)) : 0);
  uint8_t* contents = lengths_end;
  const auto put = [&](std::string_view string) {
    expect_unchanged(string.size() <= static_cast<size_t>(end - contents) && (rank_ == 0 || out < lengths_end));
    contents = copy_bytes(bytes_of(string), contents);
    if (rank_ == 0) return;
    store(static_cast<uint32_t>(string.size()), out);
    out += sizeof(uint32_t);
  };
  for_each_item(source_, [&](nb::handle item) {
    expect_unchanged(dtype_ == DType::text ? PyUnicode_Check(item.ptr()) : PyBytes_Check(item.ptr()));
    dtype_ == DType::text ? put(Utf8(item).view()) : put(view_of_bytes(item));
  });
  expect_unchanged(out == lengths_end && contents == end);
}

}  // namespace tensorstash::python
