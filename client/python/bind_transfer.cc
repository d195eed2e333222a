#include <algorithm>

#include "client/formats/transfer.h"
#include "client/progress.h"
#include "client/python/bindings.h"
#include "client/python/flat_elements.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

ProgressCallback shown_on(ProgressBar& bar, bool wanted) {
  if (!wanted) return {};
  return [&bar](uint64_t done, uint64_t total) { bar.show(done, total); };
}

void import_paths(StashHandle& stash, nb::handle name, const nb::list& paths, nb::handle format, nb::handle mode,
                  nb::handle codec, bool filters, nb::handle metadata, bool progress, const nb::list& fields) {
  const std::string text = Utf8(name, "a dataset's name").string();
  std::vector<std::filesystem::path> arguments;
  for (const nb::handle path : paths) arguments.emplace_back(view_of_bytes(nb::cast<nb::bytes>(path)));
  ProgressBar bar(text);
  ImportOptions options{.format = Utf8(format, "format").string(),
                        .writer{.mode = write_mode_named(Utf8(mode, "mode").view()),
                                .codec = codec_named(Utf8(codec, "codec").view()),
                                .filters = filters},
                        .progress = shown_on(bar, progress)};
  if (!metadata.is_none()) options.writer.metadata = Utf8(metadata, "metadata").string();
  for (const nb::handle field : fields) options.fields.push_back(Utf8(field, "a field's name").string());
  without_gil([&] { import_files(*stash.stash, text, arguments, options); });
}

std::vector<Element> copies_of(const FlatElements& flat) {
  std::vector<Element> elements;
  for (size_t i = 0; i < flat.size(); ++i) {
    const Element& copy = elements.emplace_back(Element::allocate(flat.schema(i), flat.extents(i)));
    for (size_t field = 0; field < copy.blocks.size(); ++field) {
      std::ranges::copy(flat.fields(i)[field].data, copy.blocks[field].get());
    }
  }
  return elements;
}

void export_elements(nb::handle source, uint64_t size, uint64_t epoch, const nb::bytes& path, nb::handle format,
                     bool force, bool progress) {
  const std::filesystem::path target(view_of_bytes(path));
  ProgressBar bar(target.native());
  const ExportOptions options{Utf8(format, "format").string(), force, shown_on(bar, progress), epoch};
  if (nb::isinstance<ViewHandle>(source)) {
    const View& view = *nb::cast<ViewHandle&>(source).view;
    return without_gil([&] { export_files(view, target, options); });
  }
  const auto read = [&](uint64_t first) { return copies_of(FlatElements(call(source, nb::cast(first)))); };
  export_files(size, read, target, options);
}

}  // namespace

void bind_transfer(nb::module_& module) {
  module.def("import_files", import_paths, "stash"_a, "name"_a.none(), "paths"_a, "format"_a.none(), "mode"_a.none(),
             "codec"_a.none(), "filters"_a, "metadata"_a.none(), "progress"_a, "fields"_a = nb::list());
  module.def("export_files", export_elements, "source"_a, "size"_a, "epoch"_a, "path"_a, "format"_a.none(), "force"_a,
             "progress"_a);
}

}  // namespace tensorstash::python
