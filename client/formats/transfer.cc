#include "client/formats/transfer.h"

#include <algorithm>
#include <numeric>

#include "client/formats/file_series.h"
#include "client/formats/pacer.h"
#include "client/formats/paths.h"
#include "client/step.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/text.h"

namespace tensorstash {
namespace {

using formats::Format;
using formats::InputFile;
using formats::Pacer;
using formats::Path;
using formats::PlannedFile;

/// A smaller file's format is told only when it is read, as opening it twice would cost as much as importing it.
constexpr uint64_t detected_early_bytes_min = 1 * limits::MiB;
constexpr StepSize export_step{8 * limits::MiB, 256};

bool describes_data(std::string_view path) {
  const std::string name = lower_case(path.substr(path.rfind('/') + 1));
  const auto has_ending = [&](std::string_view ending) { return name.ends_with(ending); };
  return name == "readme" || name == "license" || name == "_success" ||
         std::ranges::any_of(std::array{".json", ".md", ".txt", ".idx", ".crc", ".md5", ".sha256"}, has_ending);
}

PlannedFile plan_file(formats::FoundFile found, const Format* format, formats::FieldNames fields) {
  PlannedFile planned{std::move(found.path), format, found.size};
  if (found.size < detected_early_bytes_min && !planned.path.ends_with(formats::saved_dataset_marker)) return planned;
  InputFile file(planned.path);
  if (format == nullptr) planned.format = &formats::detect_format(file);
  formats::check_takes_fields(*planned.format, fields, planned.path);
  if (planned.format->bytes != nullptr) file.locate_errors([&] { planned.bytes = planned.format->bytes(file); });
  return planned;
}

/// Looks at the large files first, so that a mistake shows at once and not after hours.
std::vector<PlannedFile> plan(const std::vector<Path>& paths, const ImportOptions& options, Imported& result) {
  if (paths.empty()) fail(Code::invalid_argument, "there are no paths to import");
  const Format* const format = options.format.empty() ? nullptr : &formats::format_named(options.format);
  std::vector<PlannedFile> files;
  Pacer pacer;
  for (const Path& argument : paths) {
    const size_t files_before = files.size();
    for (formats::FoundFile& found : formats::files_at(argument)) {
      pacer.check();
      if (found.path != argument.native() && describes_data(found.path)) {
        result.skipped.emplace_back(found.path);
      } else {
        result.bytes += files.emplace_back(plan_file(std::move(found), format, options.fields)).bytes;
      }
    }
    if (files.size() == files_before) fail(Code::not_found, "there are no data files in {}", quote(argument.native()));
  }
  result.files = files.size();
  return files;
}

const Format& export_format(const Path& path, const std::string& name) {
  if (!name.empty()) return formats::format_named(name);
  if (const Format* const format = formats::format_for_name(path)) return *format;
  fail(Code::invalid_argument, "the name {} does not tell the format; say which with --format, or format= in Python",
       quote(path.native()));
}

}  // namespace

Imported import_files(const Stash& stash, const std::string& name, const std::vector<Path>& paths,
                      const ImportOptions& options) {
  if (options.writer.mode == WriteMode::resume || options.writer.length) {
    fail(Code::invalid_argument, R"(an import's mode is "create", "replace" or "extend", and it takes no length)");
  }
  Imported result;
  const std::vector<PlannedFile> files = plan(paths, options, result);
  WriterOptions writing = options.writer;
  writing.all_or_nothing = true;
  Writer writer = stash.writer(name, writing);
  Pacer pacer;
  const formats::Sink sink = [&](Bytes schema, std::span<const Tensor> fields) {
    pacer.check();
    writer.append(schema, fields);
    ++result.elements;
  };
  uint64_t done = 0;
  formats::read_files(files, options.fields, sink, [&](uint64_t bytes) {
    done += bytes;
    if (options.progress) options.progress(done, result.bytes);
    pacer.check();
  });
  writer.close();
  return result;
}

void export_files(uint64_t size, const std::function<std::vector<Element>(uint64_t first)>& read, const Path& path,
                  const ExportOptions& options) {
  const Format& format = export_format(path, options.format);
  const auto for_each = [&](const std::function<void(const Element&)>& visit) {
    for (uint64_t index = 0; index < size;) {
      for (const Element& element : read(index)) {
        try {
          visit(element);
        } catch (const Error& error) {
          fail(error.code(), "element {}: {}", index, error.what());
        }
        ++index;
      }
      if (options.progress) options.progress(index, size);
    }
  };
  formats::Output output(path, options.force);
  try {
    format.write({size, for_each}, output);
  } catch (const Error& error) {
    fail(error.code(), "cannot export {} as {}: {}", quote(path.native()), format.name, error.what());
  }
  output.publish();
}

void export_files(const View& view, const Path& path, const ExportOptions& options) {
  const uint64_t step = export_step.elements_for(view);
  const bool uneven = may_be_uneven(view.summary());
  Pacer pacer;
  const auto read = [&](uint64_t first) {
    pacer.check();
    std::vector<uint64_t> indices(std::min(step, view.size() - first));
    std::iota(indices.begin(), indices.end(), first);
    if (uneven) indices.resize(run_recovering<StepJob>(Wanted(view, indices, options.epoch), export_step)->result);
    return view.elements(indices, options.epoch);
  };
  export_files(view.size(), read, path, options);
}

}  // namespace tensorstash
