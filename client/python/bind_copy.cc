#include "client/python/bindings.h"
#include "client/python/flat_elements.h"
#include "codec/checksum.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

void open_copy(CopyHandle* self, nb::handle element) {
  new (self) CopyHandle{FlatElements(nb::make_tuple(element)).copy_of(0)};
}

nb::object take(CopyHandle& self) {
  // Never destroyed, since static destructors run after the interpreter has gone.
  static auto* const assembler = new Assembler;
  return assembler->element(std::exchange(self.held(), {}));
}

nb::dict digests(CopyHandle& self) {
  const Element& element = self.held();
  nb::dict result;
  for (size_t i = 0; i < element.blocks.size(); ++i) {
    const Field& field = element.schema->fields()[i];
    const Tensor tensor = element.field(i);
    const nb::object path = make_str(element.schema->path(field.node));
    // Keys with slashes can give two fields one path.
    result[path] =
        nb::make_tuple(result.get(path, nb::none()), static_cast<int>(field.form), static_cast<int>(field.dtype),
                       make_str(describe(tensor.shape)), hash_of(tensor.data));
  }
  return result;
}

}  // namespace

Element& CopyHandle::held() {
  if (!element.schema) fail(Code::invalid_argument, "this copy of an element has been taken");
  return element;
}

void bind_copy(nb::module_& module) {
  nb::class_<CopyHandle>(module, "Copy", "An element as it would be stored, in memory of its own.")
      .def("__init__", open_copy, "element"_a.none())
      .def("take", take, "The element, as it would be read back. It takes over the memory, so this works once.")
      .def("digests", digests, "By path, values that are equal where the fields are.");
}

}  // namespace tensorstash::python
