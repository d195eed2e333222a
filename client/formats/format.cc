#include "client/formats/format.h"

#include <array>

#include "codec/fail.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

std::string names_of(const std::vector<const Format*>& formats) {
  std::string names;
  for (const Format* format : formats) {
    if (!names.empty()) names += format == formats.back() ? " or " : ", ";
    names += format->name;
  }
  return names;
}

std::string all_names() {
  std::vector<const Format*> formats;
  for (const Format& format : all_formats()) formats.push_back(&format);
  return names_of(formats);
}

Fit fit_of(const Format& format, InputFile& file) try { return format.fit(file); } catch (const Error& error) {
  if (error.code() != Code::data_loss && error.code() != Code::out_of_range) throw;
  return Fit::no;
}

/// Names the cause, where a file would otherwise be taken for a damaged one of the format that its name tells.
void refuse_stand_in(InputFile& file) {
  using namespace std::string_view_literals;
  struct StandIn {
    std::string_view start;
    std::string_view what;
  };
  constexpr auto stand_ins = std::to_array<StandIn>({
      {"\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it first"},
      {"\xfd\x37\x7a\x58\x5a\0"sv, "is compressed with xz; decompress it first"},
      {"\x04\x22\x4d\x18", "is compressed with lz4; decompress it first"},
      {"BZh", "is compressed with bzip2; decompress it first"},
      {"version https://git-lfs", "is only a Git LFS pointer; `git lfs pull` fetches the data"},
  });
  const std::string start = first_bytes(file, 32);
  for (const StandIn& each : stand_ins) {
    if (start.starts_with(each.start)) fail(Code::invalid_argument, "{} {}", quote(file.path().native()), each.what);
  }
}

}  // namespace

const Format& format_named(std::string_view name) {
  for (const Format& format : all_formats()) {
    if (format.name == lower_case(name)) return format;
  }
  fail(Code::invalid_argument, "there is no format {}: choose {}", quote(name), all_names());
}

const Format* format_for_name(const Path& path) {
  const std::string name = lower_case((path.has_filename() ? path : path.parent_path()).filename().native());
  const Format* found = nullptr;
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const std::string_view rest = std::string_view(name).substr(dot);
    for (const Format& format : all_formats()) {
      for (const std::string_view extension : format.extensions) {
        if (!rest.starts_with(extension)) continue;
        const std::string_view after = rest.substr(extension.size());
        if (after.empty() || after[0] == '.' || after[0] == '-') found = &format;
      }
    }
  }
  return found;
}

const Format& detect_format(InputFile& file) {
  std::vector<const Format*> certain;
  std::vector<const Format*> possible;
  for (const Format& format : all_formats()) {
    const Fit fit = fit_of(format, file);
    if (fit != Fit::no) (fit == Fit::certain ? certain : possible).push_back(&format);
  }
  file.mark(0);
  if (certain.size() == 1) return *certain[0];
  if (certain.empty()) refuse_stand_in(file);
  if (const Format* named = format_for_name(file.path())) return *named;
  const std::vector<const Format*>& candidates = certain.empty() ? possible : certain;
  if (candidates.size() == 1) return *candidates[0];
  const std::string name = quote(file.path().native());
  if (candidates.empty()) {
    fail(Code::invalid_argument,
         "cannot tell the format of {} from its name or from its content at offset 0; say which with --format, or "
         "format= in Python: {}",
         name, all_names());
  }
  fail(Code::invalid_argument, "{} could be {}; say which with --format, or format= in Python", name,
       names_of(candidates));
}

std::string describe_field(const Schema& schema, uint32_t node) {
  return node == 0 ? "the element" : "field " + quote(schema.path(node));
}

}  // namespace tensorstash::formats
