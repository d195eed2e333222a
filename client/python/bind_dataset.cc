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

std::vector<std::string> paths_from(nb::handle paths) {
  std::vector<std::string> result;
  for (const nb::handle path : paths) result.push_back(Utf8(path, "a field's name").string());
  return result;
}

void open_layout(NamedLayout* self, DatasetHandle& dataset, nb::handle fields, nb::handle ragged) {
  BatchOptions options{.ragged = paths_from(ragged)};
  if (!fields.is_none()) options.fields = paths_from(fields);
  new (self) NamedLayout(without_gil([&] { return dataset.dataset->layout(options); }));
}

nb::object batch(DatasetHandle& self, nb::handle indices, const NamedLayout& layout) {
  const std::vector<uint64_t> positions = indices_from(indices, self.dataset->size());
  return self.assembler.batch(without_gil([&] { return self.dataset->batch(positions, layout.layout()); }), layout);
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
      .def("__getitem__", element, "index"_a.none())
      .def("__getitems__", elements, "indices"_a.none(), "A list of whole elements, decoded in parallel.")
      .def("_batch", batch, "indices"_a.none(), "layout"_a)
      .def("_info", [](DatasetHandle& self) { return info_as_dict(self.dataset->info()); })
      .def("_verify", verify);
  nb::class_<NamedLayout>(module, "Layout").def("__init__", open_layout, "dataset"_a, "fields"_a.none(), "ragged"_a);
}

}  // namespace tensorstash::python
