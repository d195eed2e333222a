#include "client/python/runtime.h"

#include <chrono>
#include <utility>

#include "client/interrupt.h"
#include "system/process.h"

namespace tensorstash::python {
namespace {

// These references are never dropped, since static destructors run after the interpreter has gone.
Hooks loaded_hooks;
nb::handle error_module;

/// Set while this thread is inside a GilReleased.
thread_local PyThreadState* released_state = nullptr;

void release_gil() { released_state = PyEval_SaveThread(); }

void take_gil() {
  or_park([] {
    PyEval_RestoreThread(std::exchange(released_state, nullptr));
    return true;
  });
}

/// Leaves the exception of a handler that raised pending, for the caller in Python.
bool signal_handler_raised() {
  if (released_state == nullptr) return false;
  take_gil();
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  release_gil();
  return raised;
}

void set_error(nb::handle type, std::string_view message) {
  const nb::object text =
      owned(PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "backslashreplace"));
  PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    if (PyErr_Occurred() == nullptr) set_error(error_module.attr("Unavailable"), "an earlier call was interrupted");
  } catch (const Error& error) {
    if (PyErr_Occurred() == nullptr) set_error(error_module.attr(make_str(name_of(error.code()))), error.what());
  }
}

nb::handle load_hook(const char* module, const char* name) {
  return nb::getattr(nb::module_::import_(module), name).release();
}

nb::handle checked_str(nb::handle text, const char* what) {
  if (!PyUnicode_Check(text.ptr())) {
    raise(PyExc_TypeError, fmt::format("{} must be a str, not {}", what, Py_TYPE(text.ptr())->tp_name));
  }
  return text;
}

}  // namespace

GilReleased::GilReleased() { release_gil(); }
GilReleased::~GilReleased() { take_gil(); }

void Turns::lock() {
  if (!mutex_.try_lock()) {
    if (holder_ == std::this_thread::get_id()) {
      fail(Code::invalid_argument, "this object was called from inside one of its own calls");
    }
    if (holder_ != std::thread::id() && holder_process_ != process_generation()) {
      fail(Code::invalid_argument, "another thread was using this object when the process forked; open a new one");
    }
    const GilReleased released;
    while (!mutex_.try_lock_for(std::chrono::milliseconds(100))) check_interrupt();
  }
  holder_ = std::this_thread::get_id();
  holder_process_ = process_generation();
}

void Turns::unlock() {
  holder_ = {};
  mutex_.unlock();
}

Utf8::Utf8(nb::handle text) {
  PyObject* const object = text.ptr();
  if (PyUnicode_IS_COMPACT_ASCII(object)) {
    owner_ = nb::borrow(text);
    view_ = {static_cast<const char*>(PyUnicode_DATA(object)), static_cast<size_t>(PyUnicode_GET_LENGTH(object))};
  } else {
    owner_ = owned(PyUnicode_AsEncodedString(object, "utf-8", "surrogatepass"));
    view_ = view_of_bytes(owner_);
  }
}

Utf8::Utf8(nb::handle text, const char* what) : Utf8(checked_str(text, what)) {}

uint64_t Utf8::size_of(nb::handle text) {
  PyObject* const object = text.ptr();
  const Py_ssize_t length = PyUnicode_GetLength(object);
  auto size = static_cast<uint64_t>(length);
  if (PyUnicode_IS_ASCII(object)) return size;
  const int kind = PyUnicode_KIND(object);
  const void* const data = PyUnicode_DATA(object);
  for (Py_ssize_t i = 0; i < length; ++i) {
    const Py_UCS4 point = PyUnicode_READ(kind, data, i);
    size += (point >= 0x80 ? 1 : 0) + (point >= 0x800 ? 1 : 0) + (point >= 0x10000 ? 1 : 0);
  }
  return size;
}

nb::object make_str(std::string_view text) {
  return owned(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogatepass"));
}

uint64_t count_from(nb::handle value, const char* what) {
  if (PyIndex_Check(value.ptr()) == 0) {
    raise(PyExc_TypeError, fmt::format("{} must be an integer, not {}", what, Py_TYPE(value.ptr())->tp_name));
  }
  const nb::object number = owned(PyNumber_Index(value.ptr()));
  int overflow = 0;
  const int64_t count = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (count < 0) {
    fail(Code::invalid_argument, "{} must be from 0 to 2^63-1, not {}", what, Utf8(nb::str(nb::handle(number))).view());
  }
  return static_cast<uint64_t>(count);
}

void raise(PyObject* type, std::string_view message) {
  set_error(type, message);
  throw nb::python_error();
}

const Hooks& hooks() { return loaded_hooks; }

void start_runtime() {
  error_module = nb::module_::import_("tensorstash._errors").release();
  loaded_hooks = {
      .handler_for = load_hook("tensorstash._types", "handler_for"),
      .make_named_tuple = load_hook("tensorstash._types", "make_named_tuple"),
      .make_custom = load_hook("tensorstash._types", "make_custom"),
      .field_list = load_hook("tensorstash._types", "FieldList"),
      .variant = load_hook("tensorstash._types", "Variant"),
      .dtype_name = load_hook("tensorstash._dtypes", "dtype_name"),
      .numpy_dtype = load_hook("tensorstash._dtypes", "numpy_dtype"),
      .inspect_tensor = load_hook("tensorstash._torch", "inspect_tensor"),
      .copy_tensor = load_hook("tensorstash._torch", "copy_tensor"),
      .from_numpy_function = load_hook("tensorstash._torch", "from_numpy_function"),
      .view_as = load_hook("tensorstash._torch", "view_as"),
      .view_bytes = load_hook("tensorstash._torch", "view_bytes"),
      .stacked_types = load_hook("tensorstash._vision", "STACKED"),
      .unstack = load_hook("tensorstash._vision", "unstack"),
  };
  nb::register_exception_translator(translate);
  set_interrupt_check(signal_handler_raised);
}

}  // namespace tensorstash::python
