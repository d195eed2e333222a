#include "client/python/indices.h"

#include "client/python/arrays.h"

namespace tensorstash::python {
namespace {

uint64_t resolve(int64_t index, uint64_t length) {
  const uint64_t position = static_cast<uint64_t>(index) + (index < 0 ? length : 0);
  if (position >= length) {
    raise(PyExc_IndexError, fmt::format("index {} is out of bounds for {} elements", index, length));
  }
  return position;
}

bool is_int64_vector(nb::handle value) {
  if (!PyArray_CheckExact(value.ptr())) return false;
  PyArrayObject* const array = as_array(value);
  return PyArray_NDIM(array) == 1 && PyArray_TYPE(array) == NPY_INT64 && PyArray_ISNOTSWAPPED(array);
}

}  // namespace

uint64_t index_from(nb::handle index, uint64_t length) {
  if (PyIndex_Check(index.ptr()) == 0 || PyBool_Check(index.ptr())) {
    raise(PyExc_TypeError, fmt::format("an index must be an integer, not {}", Py_TYPE(index.ptr())->tp_name));
  }
  const Py_ssize_t value = PyNumber_AsSsize_t(index.ptr(), PyExc_IndexError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return resolve(value, length);
}

std::vector<uint64_t> indices_from(nb::handle indices, uint64_t length) {
  std::vector<uint64_t> positions;
  if (is_int64_vector(indices)) {
    PyArrayObject* const array = as_array(indices);
    positions.reserve(shape_of(array).front());
    const auto add = [&](const char* address) {
      positions.push_back(resolve(load<int64_t>(reinterpret_cast<const uint8_t*>(address)), length));
    };
    for_each_address(array, add, PyArray_BYTES(array));
    return positions;
  }
  const bool is_array = !PyList_CheckExact(indices.ptr()) && nb::hasattr(indices, "tolist");
  const nb::object iterable = is_array ? call(indices.attr("tolist")) : nb::borrow(indices);
  for (const nb::handle index : iterable) positions.push_back(index_from(index, length));
  return positions;
}

nb::object list_of(std::span<const uint64_t> indices) {
  return make_list(indices.size(), [&](size_t i) { return nb::cast(indices[i]); });
}

nb::object array_of(std::span<const uint64_t> indices) {
  auto size = static_cast<npy_intp>(indices.size());
  nb::object array = owned(PyArray_SimpleNew(1, &size, NPY_INT64));
  std::copy(indices.begin(), indices.end(), static_cast<uint64_t*>(PyArray_DATA(as_array(array))));
  return array;
}

Number number_from(nb::handle value, const char* what) {
  if (int64_t number = 0; PyIndex_Check(value.ptr()) != 0 && nb::try_cast(value, number)) return number;
  if (uint64_t number = 0; PyIndex_Check(value.ptr()) != 0 && nb::try_cast(value, number)) return number;
  if (double number = 0; nb::try_cast(value, number)) return number;
  raise(PyExc_TypeError, fmt::format("{} must be a real number, not {}", what, Py_TYPE(value.ptr())->tp_name));
}

}  // namespace tensorstash::python
