#include "client/formats/transfer.h"
#include "client/python/bindings.h"
#include "client/python/flat_elements.h"

namespace tensorstash::python {
namespace {

using namespace nb::literals;

void import_paths(StashHandle& stash, nb::handle name, const nb::list& paths, nb::handle format, nb::handle mode,
                  nb::handle codec, bool filters, nb::handle metadata, bool progress, const nb::list& fields) {
  const std::string text = Utf8(name, "a dataset's name").string();
  std::vector<std::filesystem::path> arguments;
  for (const nb::handle path : paths) arguments.emplace_back(view_of_bytes(nb::cast<nb::bytes>(path)));
  ImportOptions options{.format = Utf8(format, "format").string(),
                        .writer{.mode = write_mode_named(Utf8(mode, "mode").view()),
                                .codec = codec_named(Utf8(codec, "codec").view()),
                                .filters = filters},
                        .progress = progress_bar(text, progress)};
  if (!metadata.is_none()) options.writer.metadata = Utf8(metadata, "metadata").string();
  for (const nb::handle field : fields) options.fields.push_back(Utf8(field, "a field's name").string());
  without_gil([&] { import_files(*stash.stash, text, arguments, options); });
}

std::vector<Element> copies_of(const FlatElements& flat) {
  std::vector<Element> elements;
  elements.reserve(flat.size());
  for (size_t i = 0; i < flat.size(); ++i) elements.push_back(flat.copy_of(i));
  return elements;
}

void export_elements(nb::handle source, uint64_t size, uint64_t epoch, const nb::bytes& path, nb::handle format,
                     bool force, bool progress) {
  const std::filesystem::path target(view_of_bytes(path));
  const ExportOptions options{Utf8(format, "format").string(), force, progress_bar(target.native(), progress), epoch};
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
