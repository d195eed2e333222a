#include "client/python/bindings.h"
#include "client/python/indices.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

void open_dataset(DatasetHandle* self, StashHandle& stash, nb::handle key, bool by_version) {
  const std::string text = Utf8(key, "a dataset's name").string();
  const auto open = [&] { return by_version ? stash.stash->dataset_version(text) : stash.stash->dataset(text); };
  new (self) DatasetHandle{Native<Dataset>(open)};
}

nb::object element(DatasetHandle& self, nb::handle index) {
  const uint64_t position = index_from(index, self.dataset->size());
  return self.assembler.element(without_gil([&] { return (*self.dataset)[position]; }));
}

nb::object elements(DatasetHandle& self, nb::handle indices) {
  const std::vector<uint64_t> positions = indices_from(indices, self.dataset->size());
  std::vector<Element> read = without_gil([&] { return self.dataset->elements(positions); });
  return make_list(read.size(), [&](size_t i) { return self.assembler.element(std::move(read[i])); });
}

/// Each of `slices` is an axis and a Python slice.
nb::object slice(DatasetHandle& self, nb::handle index, nb::handle field, nb::handle slices) {
  const uint64_t position = index_from(index, self.dataset->size());
  const std::string path = Utf8(field, "a field's name").string();
  std::vector<Slice> parts;
  for (const nb::handle item : slices) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    // The ends that it gives for None are out of bounds on the right side.
    if (PySlice_Unpack(nb::cast<nb::slice>(item[1]).ptr(), &start, &stop, &step) < 0) throw nb::python_error();
    parts.push_back({nb::cast<int32_t>(item[0]), start, stop, step});
  }
  return self.assembler.element(without_gil([&] { return self.dataset->slice(position, path, parts); }));
}

nb::tuple verify(DatasetHandle& self) {
  const Verification found = without_gil([&] { return self.dataset->verify(); });
  nb::dict bad_elements;
  for (const auto& [index, problem] : found.bad_elements) bad_elements[nb::cast(index)] = make_str(problem);
  const auto bad_file = [&](size_t i) { return make_str(found.bad_files[i]); };
  return nb::make_tuple(bad_elements, make_list(found.bad_files.size(), bad_file));
}

}  // namespace

void bind_dataset(nb::module_& module) {
  nb::class_<DatasetHandle>(module, "Dataset")
      .def("__init__", open_dataset, "stash"_a, "key"_a.none(), "by_version"_a)
      .def("__len__", [](DatasetHandle& self) { return self.dataset->size(); })
      .def("element", element, "index"_a.none())
      .def("elements", elements, "indices"_a.none())
      .def("slice", slice, "index"_a.none(), "field"_a.none(), "slices"_a)
      .def("info", [](DatasetHandle& self) { return info_as_dict(self.dataset->info()); })
      .def("verify", verify);
}

}  // namespace tensorstash::python
