#include "client/formats/safetensors.h"

#include <algorithm>
#include <numeric>

#include "client/formats/array_export.h"
#include "client/formats/array_import.h"
#include "client/formats/safetensors_header.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

/// Enough for as many tensors as an element can have fields.
constexpr uint64_t header_bytes_max = 16 * limits::MiB;
constexpr ArrayRules rules = {"safetensors", safetensors_has, false};

Fit fit(InputFile& file) {
  Input in(file);
  const auto header_bytes = load<uint64_t>(in.take(sizeof(uint64_t)).data());
  const std::string_view start = text_of(in.take(2));
  if (header_bytes > header_bytes_max || start[0] != '{') return Fit::no;
  return start[1] == '"' ? Fit::certain : Fit::possible;
}

void read_fields(InputFile& file, FieldNames fields, const Sink& sink) {
  Input in(file);
  in.mark();
  const auto header_bytes = load<uint64_t>(in.take(sizeof(uint64_t)).data());
  if (header_bytes > header_bytes_max && header_bytes <= file.size()) {
    fail(Code::out_of_range, "a header of {} bytes is over the limit of {}", header_bytes, header_bytes_max);
  }
  in.mark();
  std::vector<FileArray> arrays;
  uint64_t end = 0;
  for (Safetensor& tensor : parse_safetensors_header(text_of(in.take(header_bytes)))) {
    const ArrayPlace place{checked_sum(in.position(), tensor.offset), tensor.array.size_bytes()};
    end += place.stored_bytes;
    arrays.push_back({std::move(tensor.name), place, 0, std::move(tensor.array)});
  }
  end += in.position();
  file.mark(std::min(end, file.size()));
  if (end > file.size())
    fail(Code::data_loss, "the file is cut short: its tensors need {} more bytes", end - file.size());
  if (end < file.size()) fail(Code::data_loss, "{} bytes follow the last tensor", file.size() - end);
  std::vector<std::string> names(arrays.size());
  std::ranges::transform(arrays, names.begin(), &FileArray::name);
  std::vector<FileArray> chosen;
  for (const size_t i : choose_arrays(names, fields)) chosen.push_back(std::move(arrays[i]));
  import_dict_of_arrays(file, chosen, sink);
}

void read(InputFile& file, const Sink& sink) { read_fields(file, {}, sink); }

void write(const Elements& elements, Output& output) {
  const std::vector<Column> columns = plan_columns(elements, rules);
  std::vector<Safetensor> tensors;
  tensors.reserve(columns.size());
  for (const Column& column : columns) tensors.push_back({column.path.empty() ? "data" : column.path, column.array});
  // With the widest values first, every tensor is aligned.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return tensors[i].array.value_bytes(); });
  uint64_t end = 0;
  for (const size_t i : order) tensors[i].offset = std::exchange(end, checked_sum(end, tensors[i].array.size_bytes()));

  const std::string header = safetensors_header(tensors);
  OutputFile file = output.file();
  file.write(bytes_of(header));
  write_columns(elements, columns, rules, [&](size_t column, uint64_t offset, Bytes piece) {
    file.write_at(header.size() + tensors[column].offset + offset, piece);
  });
  file.finish();
}

}  // namespace

Format safetensors_format() { return {"safetensors", {".safetensors"}, fit, read, write, nullptr, read_fields}; }

}  // namespace tensorstash::formats
