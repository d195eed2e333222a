#include "client/formats/numpy.h"

#include <algorithm>

#include "client/formats/archive.h"
#include "client/formats/array_export.h"
#include "client/formats/array_import.h"
#include "client/formats/npy_header.h"
#include "client/formats/pacer.h"
#include "client/formats/scratch_file.h"
#include "client/formats/zip_directory.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

constexpr std::string_view npy_extension = ".npy";
constexpr ArrayRules npy_rules = {"npy", npy_has, true};
constexpr ArrayRules npz_rules = {"npz", npy_has, true};

Fit fit_npy(InputFile& file) {
  return first_bytes(file, npy_magic.size(), gzip_or_none(file)) == npy_magic ? Fit::certain : Fit::no;
}

void read_npy(InputFile& file, const Sink& sink) {
  if (gzip_or_none(file) == Compression::gzip) {
    return import_array(file, read_npy_at(file, {0, file.size(), Compression::gzip}), sink);
  }
  // np.save adds to an open file, so one array may follow another.
  uint64_t offset = 0;
  do {
    FileArray next = read_npy_at(file, {offset, file.size() - offset});
    const uint64_t needed = checked_sum(next.header_bytes, next.array.size_bytes());
    if (needed > next.place.stored_bytes) {
      file.mark(file.size());
      fail(Code::data_loss, "the file is cut short: an array of shape {} needs {} more bytes",
           describe(next.array.shape), needed - next.place.stored_bytes);
    }
    next.place.stored_bytes = needed;
    import_array(file, next, sink);
    offset += needed;
  } while (offset < file.size());
}

void write_npy(const Elements& elements, Output& output) {
  const std::vector<Column> columns = plan_columns(elements, npy_rules);
  if (columns.size() > 1) {
    fail(Code::invalid_argument, "npy holds one array, so it cannot hold field {} beside {}; export to npz",
         quote(columns[1].path), quote(columns[0].path));
  }
  const bool gzip = compression_for_name(output.target().native()) == Compression::gzip;
  OutputFile file = output.file(gzip ? Compression::gzip : Compression::none);
  const StoredArray nothing{.dtype = DType::float64, .shape{0}};
  file.write(bytes_of(npy_header(columns.empty() ? nothing : columns[0].array)));
  write_columns(elements, columns, npy_rules,
                [&](size_t /*column*/, uint64_t /*offset*/, Bytes piece) { file.write(piece); });
  file.finish();
}

Fit fit_npz(InputFile& file) {
  const std::string start = first_bytes(file, zip_member_magic.size());
  return start == zip_member_magic || start == zip_end_magic ? Fit::certain : Fit::no;
}

void read_npz_fields(InputFile& file, FieldNames fields, const Sink& sink) {
  std::vector<ZipMember> members;
  std::vector<std::string> names;
  for (ZipMember& member : read_zip_directory(file)) {
    std::optional<std::string_view> name = content_name(member.name);
    if (!name) continue;
    if (lower_case(*name).ends_with(npy_extension)) name->remove_suffix(npy_extension.size());
    names.push_back(text_of_name(*name));
    members.push_back(std::move(member));
  }
  std::vector<FileArray> arrays;
  for (const size_t i : choose_arrays(names, fields)) {
    const ZipMember& member = members[i];
    naming_array(names[i], [&] {
      FileArray& next = arrays.emplace_back(read_npy_at(file, member.place));
      next.name = names[i];
      const uint64_t needed = checked_sum(next.header_bytes, next.array.size_bytes());
      if (needed != member.size_bytes) {
        fail(Code::data_loss, "it has {} bytes, but the shape {} calls for {}", member.size_bytes,
             describe(next.array.shape), needed);
      }
    });
  }
  import_dict_of_arrays(file, arrays, sink);
}

void read_npz(InputFile& file, const Sink& sink) { read_npz_fields(file, {}, sink); }

std::string member_name(const Column& column) {
  std::string name = fmt::format("{}{}", column.path.empty() ? "arr_0" : column.path, npy_extension);
  if (!is_printable(name) || content_name(name) != name || name.size() > UINT16_MAX) {
    fail(Code::invalid_argument, "npz cannot hold a field with the name {}", quote(column.path));
  }
  return name;
}

/// Members follow one another, so all but the largest wait in a temporary file while the dataset is read once.
void write_npz(const Elements& elements, Output& output) {
  const std::vector<Column> columns = plan_columns(elements, npz_rules);
  ArchiveWriter zip(ArchiveWriter::Kind::zip, output.file());
  if (columns.empty()) return zip.finish();
  const auto size_of = [](const Column& column) { return column.array.size_bytes(); };
  const auto largest = static_cast<size_t>(std::ranges::max_element(columns, {}, size_of) - columns.begin());
  std::vector<std::string> names;
  std::vector<uint64_t> starts = {0};
  for (size_t i = 0; i < columns.size(); ++i) {
    names.push_back(member_name(columns[i]));
    starts.push_back(checked_sum(starts.back(), i == largest ? 0 : size_of(columns[i])));
  }
  const auto start_member = [&](size_t column) {
    const std::string header = npy_header(columns[column].array);
    zip.add(names[column], header.size() + size_of(columns[column]));
    zip.write(bytes_of(header));
  };

  ScratchFile waiting(output.target().parent_path());
  start_member(largest);
  write_columns(elements, columns, npz_rules, [&](size_t column, uint64_t offset, Bytes piece) {
    column == largest ? zip.write(piece) : waiting.write_at(starts[column] + offset, piece);
  });
  InputFile waited = waiting.contents();
  Pacer pacer;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (i == largest) continue;
    start_member(i);
    for (Input in(waited, Compression::none, starts[i], size_of(columns[i])); !in.at_end();) {
      pacer.check();
      zip.write(in.take(in.peek(limits::MiB).size()));
    }
  }
  zip.finish();
}

}  // namespace

Format npy_format() { return {"npy", {npy_extension}, fit_npy, read_npy, write_npy}; }
Format npz_format() { return {"npz", {".npz"}, fit_npz, read_npz, write_npz, nullptr, read_npz_fields}; }

}  // namespace tensorstash::formats
