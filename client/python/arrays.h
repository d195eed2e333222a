#pragma once

#include "client/python/runtime.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL tensorstash_numpy_api
#ifndef TENSORSTASH_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "codec/tensor.h"

/// NumPy's C API, and its dtypes in our terms.
namespace tensorstash::python {

void start_numpy();

inline PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }
inline PyArray_Descr* as_descr(nb::handle descr) { return reinterpret_cast<PyArray_Descr*>(descr.ptr()); }

inline Shape shape_of(PyArrayObject* array) {
  return {reinterpret_cast<const uint64_t*>(PyArray_DIMS(array)), static_cast<size_t>(PyArray_NDIM(array))};
}

/// An ndarray, or a memmap, which has nothing more to store.
bool is_plain_array(nb::handle value);

/// The numeric dtype that `descr` stands for in either byte order, or `none`.
DType dtype_of(PyArray_Descr* descr);
/// NumPy's dtype for a numeric one.
nb::handle descr_of(DType dtype);
/// Whether NumPy itself has this dtype.
constexpr bool is_builtin_to_numpy(DType dtype) {
  return dtype >= DType::boolean && dtype <= DType::complex128 && dtype != DType::bfloat16;
}

/// Calls `visit` with the address of each item, in row-major order.
template <typename Visit>
void for_each_address(PyArrayObject* array, const Visit& visit, char* start, int axis = 0) {
  if (axis == PyArray_NDIM(array)) return visit(start);
  for (npy_intp i = 0; i < PyArray_DIM(array, axis); ++i) {
    for_each_address(array, visit, start + i * PyArray_STRIDE(array, axis), axis + 1);
  }
}

}  // namespace tensorstash::python
