#include "client/python/values.h"

#include <memory>

#include "client/python/arrays.h"

namespace tensorstash::python {
namespace {

/// Not a nanobind class, which would enter each instance in a table.
struct Owner {
  PyObject header;
  Block block;
};

PyTypeObject* owner_type = nullptr;
/// Torch's, once a tensor has been read.
nb::handle from_numpy;

void destroy_owner(PyObject* self) {
  std::destroy_at(&reinterpret_cast<Owner*>(self)->block);
  PyObject_Free(self);
  Py_DECREF(owner_type);
}

/// NumPy lets a read-only array be made writable again only if its base lends a writable buffer, however short.
int lend_buffer(PyObject* self, Py_buffer* view, int flags) {
  return PyBuffer_FillInfo(view, self, reinterpret_cast<Owner*>(self)->block.get(), 0, 0, flags);
}

/// With no data, NumPy allocates it.
nb::object new_array(nb::handle descr, Shape shape, const uint8_t* data) {
  // NumPy takes the reference to the dtype. The block is writable: Tensor only shows it as const.
  return owned(PyArray_NewFromDescr(&PyArray_Type, as_descr(descr.inc_ref()), static_cast<int>(shape.size()),
                                    reinterpret_cast<const npy_intp*>(shape.data()), nullptr,
                                    const_cast<uint8_t*>(data), data == nullptr ? 0 : NPY_ARRAY_CARRAY, nullptr));
}

nb::object make_view(nb::handle descr, Shape shape, const uint8_t* data, ViewedBlock& block) {
  nb::object array = new_array(descr, shape, data);
  if (data != nullptr && PyArray_SetBaseObject(as_array(array), block.owner().inc_ref().ptr()) < 0) {
    throw nb::python_error();
  }
  return array;
}

nb::object make_scalar(DType dtype, const uint8_t* data) {
  return owned(PyArray_Scalar(const_cast<uint8_t*>(data), as_descr(descr_of(dtype)), nullptr));
}

nb::object make_number(DType dtype, const uint8_t* data) {
  if (dtype == DType::int64) return owned(PyLong_FromLongLong(load<int64_t>(data)));
  if (dtype == DType::float64) return owned(PyFloat_FromDouble(load<double>(data)));
  return nb::bool_(*data != 0);
}

nb::object make_string(DType dtype, std::string_view string) {
  if (dtype == DType::text) return make_str(string);
  nb::object bytes = owned(PyBytes_FromStringAndSize(string.data(), static_cast<Py_ssize_t>(string.size())));
  return dtype == DType::variant ? call(hooks().variant, bytes) : bytes;
}

nb::object make_object_array(const Tensor& field) {
  const std::vector<std::string_view> strings = strings_of(field);
  nb::object array = new_array(owned(PyArray_DescrFromType(NPY_OBJECT)), field.shape, nullptr);
  auto** const items = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (size_t i = 0; i < strings.size(); ++i)
    Py_XSETREF(items[i], make_string(field.dtype, strings[i]).release().ptr());
  return array;
}

nb::object make_strings(Form form, const Tensor& field) {
  if (form == Form::array) return make_object_array(field);
  if (form == Form::string_array) return call(make_object_array(field).attr("astype"), nb::str("T"));
  if (form == Form::list) {
    const std::vector<std::string_view> strings = strings_of(field);
    return make_list(strings.size(), [&](size_t i) { return make_string(field.dtype, strings[i]); });
  }
  nb::object string = make_string(field.dtype, text_of(field.data));
  if (form == Form::builtin) return string;
  if (form == Form::big_integer) return owned(PyLong_FromUnicodeObject(string.ptr(), 16));
  PyTypeObject* const type = field.dtype == DType::text ? &PyUnicodeArrType_Type : &PyStringArrType_Type;
  // The base class's constructor keeps trailing NULs, which NumPy's drops.
  PyTypeObject* const base = field.dtype == DType::text ? &PyUnicode_Type : &PyBytes_Type;
  return owned(base->tp_new(type, nb::make_tuple(string).ptr(), nullptr));
}

nb::object make_fixed_strings(char kind, const Tensor& field, ViewedBlock& block) {
  const nb::object descr = call(hooks().numpy_dtype, make_str(fmt::format("{}{}", kind, field.shape.back())));
  return make_view(descr, field.shape.first(field.shape.size() - 1), field.data.data(), block);
}

nb::object make_tensor(const Tensor& field, ViewedBlock& block) {
  const bool is_builtin = is_builtin_to_numpy(field.dtype);
  const DType carrier = is_builtin ? field.dtype : item_bytes(field.dtype) == 1 ? DType::uint8 : DType::int16;
  if (item_bytes(carrier) != item_bytes(field.dtype)) {
    fail(Code::unimplemented, "torch has no plain tensors of {}", name_of(field.dtype));
  }
  if (!from_numpy.is_valid()) from_numpy = call(hooks().from_numpy_function).release();
  nb::object tensor = call(from_numpy, make_view(descr_of(carrier), field.shape, field.data.data(), block));
  return is_builtin ? tensor : call(hooks().view_as, tensor, make_str(name_of(field.dtype)));
}

}  // namespace

void start_values() {
  std::array slots{
      PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(destroy_owner)},
      PyType_Slot{Py_bf_getbuffer, reinterpret_cast<void*>(lend_buffer)},
      PyType_Slot{0, nullptr},
  };
  PyType_Spec spec{"tensorstash._core.Memory", sizeof(Owner), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  owner_type = reinterpret_cast<PyTypeObject*>(owned(PyType_FromSpec(&spec)).release().ptr());
}

nb::handle ViewedBlock::owner() {
  if (!owner_.is_valid()) {
    owner_ = owned(PyObject_New(Owner, owner_type));
    std::construct_at(&reinterpret_cast<Owner*>(owner_.ptr())->block, std::move(block_));
  }
  return owner_;
}

nb::object make_value(Form form, const Tensor& field, ViewedBlock& block) {
  const DType dtype = field.dtype;
  const uint8_t* const data = field.data.data();
  if (!is_numeric(dtype)) return dtype == DType::none ? nb::none() : make_strings(form, field);
  switch (form) {
    case Form::scalar:
      return make_scalar(dtype, data);
    case Form::builtin:
      return make_number(dtype, data);
    case Form::list:
      return make_list(field.shape[0], [&](size_t i) { return make_number(dtype, data + i * item_bytes(dtype)); });
    case Form::scalar_list:
      return make_list(field.shape[0], [&](size_t i) { return make_scalar(dtype, data + i * item_bytes(dtype)); });
    case Form::torch:
      return make_tensor(field, block);
    case Form::fixed_text:
      return make_fixed_strings('U', field, block);
    case Form::fixed_bytes:
      return make_fixed_strings('S', field, block);
    default:
      return make_view(descr_of(dtype), field.shape, data, block);
  }
}

}  // namespace tensorstash::python
