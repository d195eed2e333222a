#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>

#include "codec/bytes.h"
#include "codec/fail.h"

/// Living with the interpreter: references, calls, the GIL, signals and exceptions.
namespace tensorstash::python {

namespace nb = nanobind;

/// Makes a C call that may give up the GIL. Before Python 3.14, a daemon thread that asks for it back during
/// finalisation is unwound, which C++ frames do not survive. Such a thread stops here until the process ends.
template <typename Call>
[[gnu::noinline]] auto or_park(Call call) {
  struct Parking {
    bool unwinding = true;
    ~Parking() {
      if (!unwinding) return;
      for (;;) pause();
    }
  } parking;
  const auto result = call();
  parking.unwinding = false;
  return result;
}

/// Takes over a new reference, or throws the pending exception if it is null.
template <typename T>
nb::object owned(T* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(reinterpret_cast<PyObject*>(result));
}

template <typename... Handles>
nb::object call(nb::handle function, const Handles&... arguments) {
  const std::array<PyObject*, sizeof...(arguments)> stack{arguments.ptr()...};
  return owned(or_park([&] { return PyObject_Vectorcall(function.ptr(), stack.data(), stack.size(), nullptr); }));
}

/// Releases the GIL for a scope, in which signals interrupt the library's waits.
class GilReleased {
 public:
  GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();
};

/// `work` may touch no Python object.
template <typename Work>
auto without_gil(const Work& work) {
  const GilReleased released;
  return work();
}

/// Holds an object of the library, and makes and destroys it without the GIL, as either may wait.
template <typename T>
class Native {
 public:
  template <typename Make>
  explicit Native(const Make& make) : value_(without_gil(make)) {}
  Native(const Native&) = delete;
  Native& operator=(const Native&) = delete;
  ~Native() {
    const nb::error_scope exception_in_flight;
    without_gil([&] { value_.reset(); });
    if (PyErr_Occurred() != nullptr) PyErr_WriteUnraisable(nullptr);
  }

  T& operator*() { return *value_; }
  T* operator->() { return &*value_; }

 private:
  std::optional<T> value_;
};

/// A lock that lets Python threads share an object. It waits without the GIL, and Ctrl-C interrupts the wait.
class Turns {
 public:
  /// Throws InvalidArgument if this thread holds it already, as it may in a signal handler, or if a thread
  /// that was lost in a fork does.
  void lock();
  void unlock();

 private:
  std::timed_mutex mutex_;
  // Guarded by the GIL:
  std::thread::id holder_;
  uint64_t holder_process_ = 0;
};

/// A str as UTF-8, lone surrogates included.
class Utf8 {
 public:
  explicit Utf8(nb::handle text);
  /// Throws TypeError, naming `what`, unless `text` is a str.
  Utf8(nb::handle text, const char* what);

  std::string_view view() const { return view_; }
  std::string string() const { return std::string(view_); }
  /// The size that it would have, found without making it.
  static uint64_t size_of(nb::handle text);

 private:
  nb::object owner_;
  std::string_view view_;
};

/// The inverse of Utf8.
nb::object make_str(std::string_view text);

template <typename MakeItem>
nb::object make_list(size_t size, const MakeItem& make_item) {
  nb::object list = owned(PyList_New(static_cast<Py_ssize_t>(size)));
  for (size_t i = 0; i < size; ++i) {
    PyList_SET_ITEM(list.ptr(), static_cast<Py_ssize_t>(i), make_item(i).release().ptr());
  }
  return list;
}

inline std::string_view view_of_bytes(nb::handle bytes) {
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

/// Returns the end of the copy. In GCC 12, std::ranges::copy takes const bytes one at a time.
inline uint8_t* copy_bytes(Bytes from, uint8_t* to) { return std::copy_n(from.data(), from.size(), to); }

/// Throws TypeError or InvalidArgument, naming `what`, unless `value` is an integer from 0 to 2^63-1.
uint64_t count_from(nb::handle value, const char* what);

[[noreturn]] void raise(PyObject* type, std::string_view message);

/// What the extension uses of the Python package. It is documented there.
struct Hooks {
  nb::handle handler_for;
  nb::handle make_named_tuple;
  nb::handle make_custom;
  nb::handle field_list;
  nb::handle variant;
  nb::handle dtype_name;
  nb::handle numpy_dtype;
  nb::handle inspect_tensor;
  nb::handle copy_tensor;
  nb::handle from_numpy_function;
  nb::handle view_as;
  nb::handle view_bytes;
  nb::handle stacked_types;
  nb::handle unstack;
};
const Hooks& hooks();

/// Finds the hooks and the error classes, and makes the library's waits heed Python's signal handlers.
void start_runtime();

}  // namespace tensorstash::python
