#include <algorithm>

#include "client/python/bindings.h"
#include "client/python/flat_elements.h"
#include "client/python/indices.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

/// Shared with the views that are made from it.
struct PackingHandle {
  std::shared_ptr<const Packing> packing;
};

/// The options are kept for the views that are made like it.
struct MixtureHandle {
  MixOptions options;
  Mixture mixture;
};

template <typename Make>
auto* new_view(const Make& make) {
  return new ViewHandle{Native<View>(make)};
}

nb::object elements(ViewHandle& self, nb::handle indices, uint64_t epoch) {
  const std::vector<uint64_t> positions = indices_from(indices, self.view->size());
  std::vector<Element> read = without_gil([&] { return self.view->elements(positions, epoch); });
  return make_list(read.size(), [&](size_t i) { return self.assembler.element(std::move(read[i])); });
}

ViewHandle* select_elements(ViewHandle& self, nb::handle indices) {
  std::vector<uint64_t> positions = indices_from(indices, self.view->size());
  return new_view([&] { return self.view->select(std::move(positions)); });
}

ViewHandle* mix(nb::handle views, const MixtureHandle& mixture) {
  std::vector<View> sources;
  for (const nb::handle view : views) sources.push_back(*nb::cast<ViewHandle&>(view).view);
  return new_view([&] { return View::mix(std::move(sources), mixture.options); });
}

/// By path, the shape of each field whose rank and dtype never vary, with None where a dimension does.
nb::dict shapes(ViewHandle& self) {
  nb::dict result;
  self.view->summary().for_each_field([&](const std::string& path, const Summary& field) {
    if (field.kind != NodeKind::leaf) return;
    result[make_str(path)] = make_list(field.shape.size(), [&](size_t axis) {
      return field.shape[axis] == Summary::varies ? nb::none() : nb::cast(field.shape[axis]);
    });
  });
  return result;
}

void open_mixture(MixtureHandle* self, nb::handle lengths, nb::handle weights, nb::handle length, uint64_t seed) {
  MixOptions options{.seed = seed};
  for (const nb::handle weight : weights) options.weights.push_back(nb::cast<double>(weight));
  if (!length.is_none()) options.length = count_from(length, "length");
  Mixture mixture(indices_from(lengths, ~uint64_t{0}), options);
  new (self) MixtureHandle{std::move(options), std::move(mixture)};
}

template <typename Draws>
nb::tuple draw(const Draws& draws, nb::handle index, uint64_t epoch) {
  const Mixture::Draw drawn = draws.draw(index_from(index, draws.size()), epoch);
  return nb::make_tuple(drawn.source, drawn.index, drawn.cycle);
}

nb::object counts(const MixtureHandle& self) {
  return make_list(self.mixture.lengths().size(), [&](size_t source) { return nb::cast(self.mixture.count(source)); });
}

void add_documents(Documents& self, nb::handle elements, nb::handle path) {
  const Utf8 field(path, "a field's name");
  const FlatElements flat(elements);
  FieldFinder finder(field.view());
  for (size_t i = 0; i < flat.size(); ++i) {
    self.add(*flat.schema(i), flat.extents(i), finder.position_in(flat.schema(i), self.lengths.size()));
  }
}

nb::tuple documents_state(const Documents& self) {
  return nb::make_tuple(static_cast<int>(self.form), static_cast<int>(self.dtype), array_of(self.item_shape),
                        array_of(self.lengths));
}

void restore_documents(Documents* self, const nb::tuple& state) {
  new (self) Documents{static_cast<Form>(nb::cast<int>(state[0])), static_cast<DType>(nb::cast<int>(state[1])),
                       indices_from(state[2], ~uint64_t{0}), indices_from(state[3], ~uint64_t{0})};
}

void open_packing(PackingHandle* self, const Documents& documents, nb::handle field, nb::handle length,
                  nb::handle separator, nb::handle boundaries, nb::handle positions) {
  PackOptions options{.field = Utf8(field, "a field's name").string(),
                      .length = count_from(length, "length"),
                      .boundaries = Utf8(boundaries, "boundaries").string(),
                      .positions = Utf8(positions, "positions").string()};
  if (!separator.is_none()) options.separator = number_from(separator, "the separator");
  new (self) PackingHandle{std::make_shared<const Packing>(documents, std::move(options))};
}

/// `read(indices)` gives documents as Python elements.
nb::object packed_rows(const PackingHandle& self, nb::handle indices, nb::handle read) {
  const Packing& packing = *self.packing;
  const std::vector<uint64_t> rows = indices_from(indices, packing.size());
  std::vector<Packing::Run> runs;
  std::vector<size_t> first_runs{0};
  for (const uint64_t row : rows) {
    packing.add_runs(row, runs);
    first_runs.push_back(runs.size());
  }
  std::vector<uint64_t> wanted(runs.size());
  std::ranges::transform(runs, wanted.begin(), &Packing::Run::document);
  std::ranges::sort(wanted);
  wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
  const FlatElements documents(call(read, list_of(wanted)));
  if (documents.size() != wanted.size()) fail(Code::invalid_argument, "the source gave too few or too many elements");

  FieldFinder finder(packing.options().field);
  Assembler assembler;
  return make_list(rows.size(), [&](size_t i) {
    Element row = Element::allocate(packing.schema(), packing.extents().data());
    std::vector<uint8_t*> targets(row.blocks.size());
    std::ranges::transform(row.blocks, targets.begin(), [](const Block& block) { return block.get(); });
    packing.write_the_rest(rows[i], targets.data());
    for (const Packing::Run& run : std::span(runs).first(first_runs[i + 1]).subspan(first_runs[i])) {
      const auto at = static_cast<size_t>(std::ranges::lower_bound(wanted, run.document) - wanted.begin());
      const Tensor& document = documents.fields(at)[finder.position_in(documents.schema(at), run.document)];
      if (const std::optional<Window> window = packing.window_of(run, document.dtype, document.shape)) {
        window->copy(0, document.data, targets[0] + packing.offset_of(run));
      } else {
        copy_bytes(document.data, targets[0] + packing.offset_of(run));
      }
    }
    return assembler.element(std::move(row));
  });
}

}  // namespace

void bind_view(nb::module_& module) {
  nb::class_<Documents>(module, "Documents")
      .def(nb::init<>())
      .def("add", add_documents, "elements"_a, "field"_a.none())
      .def("lengths", [](const Documents& self) { return array_of(self.lengths); })
      .def("__getstate__", documents_state)
      .def("__setstate__", restore_documents);
  nb::class_<PackingHandle>(module, "Packing")
      .def("__init__", open_packing, "documents"_a, "field"_a.none(), "length"_a.none(), "separator"_a.none(),
           "boundaries"_a.none(), "positions"_a.none())
      .def("__len__", [](const PackingHandle& self) { return self.packing->size(); })
      .def("documents", [](const PackingHandle& self) { return self.packing->documents(); })
      .def("rows", packed_rows);
  nb::class_<MixtureHandle>(module, "Mixture")
      .def("__init__", open_mixture, "lengths"_a, "weights"_a, "length"_a.none(), "seed"_a)
      .def("__len__", [](const MixtureHandle& self) { return self.mixture.size(); })
      .def("counts", counts)
      .def("draw",
           [](const MixtureHandle& self, nb::handle index, uint64_t epoch) { return draw(self.mixture, index, epoch); })
      .def("unrolled", [](const MixtureHandle& self, nb::handle sizes) {
        return UnrolledMixture(self.mixture, indices_from(sizes, ~uint64_t{0}));
      });
  nb::class_<UnrolledMixture>(module, "UnrolledMixture")
      .def("__len__", &UnrolledMixture::size)
      .def("draw", draw<UnrolledMixture>);
  nb::class_<ViewHandle>(module, "View")
      .def("__init__",
           [](ViewHandle* self, DatasetHandle& of) {
             new (self) ViewHandle{Native<View>([&] { return View(*of.dataset); })};
           })
      .def("element_bytes", [](ViewHandle& self) { return self.view->element_bytes(); })
      .def("holds_packed_rows", [](ViewHandle& self) { return self.view->holds_packed_rows(); })
      .def("shapes", shapes)
      .def("elements", elements, "indices"_a.none(), "epoch"_a)
      .def("documents",
           [](ViewHandle& self, nb::handle field) {
             const std::string path = Utf8(field, "a field's name").string();
             return without_gil([&] { return self.view->documents(path); });
           })
      .def("slice", [](ViewHandle& self, uint64_t first, uint64_t count,
                       int64_t step) { return new_view([&] { return self.view->slice(first, count, step); }); })
      .def("select", select_elements)
      .def("packed",
           [](ViewHandle& self, const PackingHandle& rows) {
             return new_view([&] { return self.view->packed(rows.packing); });
           })
      .def_static("mix", mix);
  module.def(
      "positions", [](nb::handle indices, uint64_t length) { return array_of(indices_from(indices, length)); },
      "indices"_a.none(), "length"_a);
  module.def(
      "count", [](nb::handle value, const char* what) { return count_from(value, what); }, "value"_a.none(), "what"_a);
}

}  // namespace tensorstash::python
