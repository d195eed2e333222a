#include "client/formats/transfer.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "client/formats/format.h"
#include "client/formats/paths.h"
#include "client/interrupt.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash {
namespace {

using formats::Format;
using formats::InputFile;
using formats::Path;

/// A smaller file's format is told only when it is read, as opening it twice would cost as much as importing it.
constexpr uint64_t detected_early_bytes_min = 1 * limits::MiB;
/// How much an export reads at a time.
constexpr uint64_t export_step_bytes = 8 * limits::MiB;
constexpr uint64_t export_step_elements = 256;

/// Heeds interrupts, though not so often that it would keep taking Python's lock.
class Pacer {
 public:
  void check() {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_) return;
    next_ = now + std::chrono::milliseconds(50);
    check_interrupt();
  }

 private:
  std::chrono::steady_clock::time_point next_;
};

struct Job {
  Path path;
  /// Null if it is not known yet.
  const Format* format = nullptr;
  uint64_t bytes = 0;
};

bool describes_data(const Path& path) {
  const std::string name = formats::lower_case(path.filename().native());
  const auto has_ending = [&](std::string_view ending) { return name.ends_with(ending); };
  return name == "readme" || name == "license" || name == "_success" ||
         std::ranges::any_of(std::array{".json", ".md", ".txt", ".idx", ".crc", ".md5", ".sha256"}, has_ending);
}

Job plan_file(formats::FoundFile found, const Format* format) {
  if (found.size < detected_early_bytes_min && !found.path.native().ends_with(formats::saved_dataset_marker)) {
    return {std::move(found.path), format, found.size};
  }
  InputFile file(found.path);
  Job job{std::move(found.path), format != nullptr ? format : &formats::detect_format(file), file.size()};
  if (job.format->bytes != nullptr) file.locate_errors([&] { job.bytes = job.format->bytes(file); });
  return job;
}

/// Looks at the large files first, so that a mistake shows at once and not after hours.
std::vector<Job> plan(const std::vector<Path>& paths, const std::string& format_name, Imported& result) {
  if (paths.empty()) fail(Code::invalid_argument, "there are no paths to import");
  const Format* const format = format_name.empty() ? nullptr : &formats::format_named(format_name);
  std::vector<Job> jobs;
  Pacer pacer;
  for (const Path& argument : paths) {
    const size_t jobs_before = jobs.size();
    for (formats::FoundFile& found : formats::files_at(argument)) {
      pacer.check();
      if (found.path.native() != argument.native() && describes_data(found.path)) {
        result.skipped.push_back(found.path);
      } else {
        result.bytes += jobs.emplace_back(plan_file(std::move(found), format)).bytes;
      }
    }
    if (jobs.size() == jobs_before) fail(Code::not_found, "there are no data files in {}", quote(argument.native()));
  }
  result.files = jobs.size();
  return jobs;
}

void read_file(InputFile& file, const Format& format, formats::FieldNames fields, const formats::Sink& sink) {
  if (fields.empty()) return file.locate_errors([&] { format.read(file, sink); });
  if (format.read_fields == nullptr) {
    fail(Code::invalid_argument,
         "--field, or fields= in Python, chooses among the arrays of npz and safetensors files, but the format of {} "
         "is {}",
         quote(file.path().native()), format.name);
  }
  file.locate_errors([&] { format.read_fields(file, fields, sink); });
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
  const std::vector<Job> jobs = plan(paths, options.format, result);
  WriterOptions writing = options.writer;
  writing.all_or_nothing = true;
  Writer writer = stash.writer(name, writing);
  const formats::Sink sink = [&](Bytes schema, std::span<const Tensor> fields) {
    writer.append(schema, fields);
    ++result.elements;
  };
  Pacer pacer;
  uint64_t done = 0;
  for (const Job& job : jobs) {
    // Some bytes are read twice, and some not at all.
    const uint64_t end = done + job.bytes;
    InputFile file(job.path, [&](uint64_t bytes) {
      done = std::min(done + bytes, end);
      if (options.progress) options.progress(done, result.bytes);
      pacer.check();
    });
    read_file(file, job.format != nullptr ? *job.format : formats::detect_format(file), options.fields, sink);
    done = end;
  }
  if (options.progress) options.progress(done, result.bytes);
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
  const uint64_t step = std::clamp<uint64_t>(export_step_bytes / view.element_bytes(), 1, export_step_elements);
  Pacer pacer;
  const auto read = [&](uint64_t first) {
    pacer.check();
    std::vector<uint64_t> indices(std::min(step, view.size() - first));
    std::iota(indices.begin(), indices.end(), first);
    return view.elements(indices, options.epoch);
  };
  export_files(view.size(), read, path, options);
}

}  // namespace tensorstash
