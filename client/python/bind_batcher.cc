#include "client/python/batcher.h"
#include "client/python/bindings.h"
#include "client/python/flat_elements.h"
#include "client/python/indices.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

std::vector<std::string> paths_from(nb::handle paths) {
  std::vector<std::string> result;
  for (const nb::handle path : paths) result.push_back(Utf8(path, "a field's name").string());
  return result;
}

/// From a path and a `ts.Pad`, which has checked its own attributes.
Pad pad_from(nb::handle path, nb::handle pad) {
  Pad result{.path = Utf8(path, "a field's name").string(),
             .value = number_from(pad.attr("value"), "the value to pad with"),
             .axis = nb::cast<int32_t>(pad.attr("axis"))};
  if (const nb::object sizes = pad.attr("to"); !sizes.is_none()) {
    for (const nb::handle size : PyTuple_Check(sizes.ptr()) ? sizes : nb::make_tuple(sizes)) {
      result.to.push_back(size.is_none() ? std::nullopt : std::optional(count_from(size, "the size to pad to")));
    }
  }
  if (const nb::object lengths = pad.attr("lengths"); !lengths.is_none()) result.lengths = Utf8(lengths).string();
  return result;
}

void open_batcher(Batcher* self, nb::handle fields, nb::handle ragged, nb::handle pads, bool open, bool as_torch,
                  nb::handle allocate_pinned) {
  BatchOptions options{.ragged = paths_from(ragged), .open = open, .stacked_types = paths_from(hooks().stacked_types)};
  if (!fields.is_none()) options.fields = paths_from(fields);
  for (const nb::handle item : pads) options.pad.push_back(pad_from(item[0], item[1]));
  Tensors tensors{as_torch};
  if (!allocate_pinned.is_none()) tensors.allocate_pinned = nb::borrow(allocate_pinned);
  new (self) Batcher(std::move(options), std::move(tensors));
}

nb::object read(Batcher& self, ViewHandle& view, nb::handle indices, uint64_t epoch) {
  return self.read(*view.view, indices_from(indices, view.view->size()), epoch);
}

std::vector<uint64_t> labels_from(nb::handle indices) { return indices_from(indices, ~uint64_t{0}); }

nb::object pad_array(nb::handle array, nb::handle pairs, nb::handle value) {
  std::vector<Padding> paddings;
  for (const nb::handle pair : pairs) paddings.push_back({nb::cast<int64_t>(pair[0]), nb::cast<int64_t>(pair[1])});
  const Number number = number_from(value, "the value to pad with");
  const FlatElements flat(nb::make_tuple(array));
  const Schema& schema = *flat.schema(0);
  if (schema.nodes()[0].kind != NodeKind::leaf || !is_stackable(schema.fields()[0].form, schema.fields()[0].dtype)) {
    raise(PyExc_TypeError, "only an array or a tensor of numbers can be padded");
  }
  const Form form = schema.fields()[0].form == Form::torch ? Form::torch : Form::array;
  return Assembler().element(without_gil([&] { return pad(flat.fields(0)[0], paddings, number, form); }));
}

}  // namespace

void bind_batcher(nb::module_& module) {
  nb::class_<Batcher>(module, "Batcher")
      .def("__init__", open_batcher, "fields"_a.none(), "ragged"_a, "pad"_a, "open_layout"_a, "as_torch"_a,
           "allocate_pinned"_a.none())
      .def("read", read, "view"_a, "indices"_a.none(), "epoch"_a)
      .def("collate", [](Batcher& self, nb::handle elements,
                         nb::handle indices) { return self.collate(elements, labels_from(indices)); })
      .def("collate_to_file", [](Batcher& self, nb::handle elements, nb::handle indices,
                                 int file) { self.collate_to_file(elements, labels_from(indices), file); })
      .def("from_file", &Batcher::from_file);
  module.def("pad", pad_array, "array"_a.none(), "paddings"_a, "value"_a.none());
}

}  // namespace tensorstash::python
