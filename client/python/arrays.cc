#define TENSORSTASH_DEFINE_NUMPY_API
#include "client/python/arrays.h"

#include <unordered_map>

namespace tensorstash::python {
namespace {

nb::handle memmap_type;
std::array<nb::handle, dtype_traits.size()> descrs;
std::array<DType, NPY_HALF + 1> builtin_dtypes;
/// Of the dtypes that libraries have added to NumPy, by type number.
std::unordered_map<int, DType> added_dtypes;

DType look_up(PyArray_Descr* descr) {
  const nb::object name = call(hooks().dtype_name, nb::handle(reinterpret_cast<PyObject*>(descr)));
  const DType dtype = dtype_named(Utf8(name).view()).value_or(DType::none);
  return is_numeric(dtype) ? dtype : DType::none;
}

}  // namespace

void start_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  memmap_type = nb::getattr(nb::module_::import_("numpy"), "memmap").release();
  for (size_t number = 0; number < builtin_dtypes.size(); ++number) {
    builtin_dtypes[number] = look_up(as_descr(owned(PyArray_DescrFromType(static_cast<int>(number)))));
  }
}

bool is_plain_array(nb::handle value) { return PyArray_CheckExact(value.ptr()) || value.type().is(memmap_type); }

DType dtype_of(PyArray_Descr* descr) {
  const int number = descr->type_num;
  if (number == NPY_VOID) return look_up(descr);
  if (static_cast<size_t>(number) < builtin_dtypes.size()) return builtin_dtypes[static_cast<size_t>(number)];
  if (const auto found = added_dtypes.find(number); found != added_dtypes.end()) return found->second;
  const DType dtype = look_up(descr);
  added_dtypes.emplace(number, dtype);
  return dtype;
}

nb::handle descr_of(DType dtype) {
  nb::handle& descr = descrs[static_cast<size_t>(dtype)];
  if (!descr.is_valid()) descr = call(hooks().numpy_dtype, make_str(name_of(dtype))).release();
  return descr;
}

}  // namespace tensorstash::python
