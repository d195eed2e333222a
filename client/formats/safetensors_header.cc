#include "client/formats/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

using Json = nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";
constexpr ptrdiff_t line_ends_max = 1 << 20;

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr auto type_names = [] {
  using enum DType;
  return std::to_array<TypeName>({
      {"BOOL", boolean},
      {"I8", int8},
      {"I16", int16},
      {"I32", int32},
      {"I64", int64},
      {"U8", uint8},
      {"U16", uint16},
      {"U32", uint32},
      {"U64", uint64},
      {"F16", float16},
      {"BF16", bfloat16},
      {"F32", float32},
      {"F64", float64},
      {"C64", complex64},
      {"F8_E5M2", float8_e5m2},
      {"F8_E4M3", float8_e4m3fn},
      {"F8_E8M0", float8_e8m0fnu},
      {"F8_E5M2FNUZ", float8_e5m2fnuz},
      {"F8_E4M3FNUZ", float8_e4m3fnuz},
  });
}();

/// What the header says of one tensor. What is missing or of another type is unset.
struct Entry {
  std::string name;
  std::optional<std::string> dtype;
  std::optional<std::vector<uint64_t>> shape;
  std::optional<std::vector<uint64_t>> offsets;
};

Safetensor tensor_from(Entry entry) {
  const std::string& name = entry.name;
  if (!entry.dtype) fail(Code::data_loss, "the header gives tensor {} no dtype", quote(name));
  const auto* const type = std::ranges::find(type_names, *entry.dtype, &TypeName::name);
  if (type == type_names.end()) {
    fail(Code::unimplemented, "tensor {} has the dtype {}, which cannot be stored", quote(name), quote(*entry.dtype));
  }
  if (!entry.shape || !entry.offsets) {
    fail(Code::data_loss, "the header gives tensor {} no list of counts as its {}", quote(name),
         entry.shape ? "data_offsets" : "shape");
  }
  if (entry.shape->size() > limits::rank) {
    fail(Code::out_of_range, "tensor {} has over {} axes", quote(name), limits::rank);
  }
  StoredArray array{.dtype = type->dtype, .shape = std::move(*entry.shape)};
  const std::vector<uint64_t>& offsets = *entry.offsets;
  if (offsets.size() != 2 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != array.size_bytes()) {
    fail(Code::data_loss, "the offsets of tensor {} do not span the {} bytes of {}{}", quote(name), array.size_bytes(),
         name_of(array.dtype), describe(array.shape));
  }
  return {std::move(entry.name), std::move(array), offsets[0]};
}

/// Keeps the tensors and nothing else: a tree of the JSON could take fifty times its size.
class HeaderReader final : public nlohmann::json_sax<Json> {
 public:
  std::vector<Safetensor> tensors;

  bool key(std::string& text) override {
    if (depth_ == in_header) entry_ = {text};
    if (depth_ == in_entry) attribute_ = text;
    return true;
  }
  bool string(std::string& text) override {
    if (depth_ == in_entry && attribute_ == "dtype") entry_.dtype = text;
    return other_value();
  }
  bool number_unsigned(uint64_t count) override {
    Counts* const counts = open_counts();
    if (depth_ != in_list || counts == nullptr || !*counts) return other_value();
    if ((*counts)->size() <= limits::rank) (*counts)->push_back(count);
    return true;
  }
  bool start_array(size_t /*size*/) override {
    if (!other_value()) return false;
    if (Counts* const counts = open_counts(); counts != nullptr && depth_ == in_entry) counts->emplace();
    return ++depth_ <= limits::nesting;
  }
  bool start_object(size_t /*size*/) override {
    if (depth_ >= in_entry) other_value();
    return ++depth_ <= limits::nesting;
  }
  bool end_array() override {
    --depth_;
    return true;
  }
  bool end_object() override {
    if (--depth_ == in_header) end_entry();
    return true;
  }
  bool null() override { return other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other_value(); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  using Counts = std::optional<std::vector<uint64_t>>;
  // Values of `depth_`.
  static constexpr size_t in_header = 1;
  static constexpr size_t in_entry = 2;
  static constexpr size_t in_list = 3;

  Counts* open_counts() {
    return attribute_ == "shape" ? &entry_.shape : attribute_ == "data_offsets" ? &entry_.offsets : nullptr;
  }

  /// A value that is no count, and is not the header or an entry. Returns whether it lies within the header.
  bool other_value() {
    if (depth_ == in_header) end_entry();
    if (Counts* const counts = open_counts(); counts != nullptr && depth_ >= in_entry) counts->reset();
    return depth_ >= in_header;
  }

  void end_entry() {
    if (entry_.name != metadata_key) tensors.push_back(tensor_from(std::move(entry_)));
  }

  size_t depth_ = 0;
  Entry entry_;
  std::string attribute_;
};

void check_adjoining(const std::vector<Safetensor>& tensors) {
  std::vector<std::tuple<uint64_t, uint64_t, std::string_view>> spans;
  spans.reserve(tensors.size());
  for (const Safetensor& tensor : tensors) spans.emplace_back(tensor.offset, tensor.array.size_bytes(), tensor.name);
  std::ranges::sort(spans);
  uint64_t end = 0;
  for (const auto& [offset, size, name] : spans) {
    if (offset != end) {
      fail(Code::data_loss, "tensor {} starts at {}, but those before it end at {}", quote(name), offset, end);
    }
    end = checked_sum(end, size);
  }
}

}  // namespace

std::vector<Safetensor> parse_safetensors_header(std::string_view json) {
  // The parser's own message would spell each of these out in eight bytes, several times over.
  if (std::ranges::count_if(json, [](uint8_t byte) { return byte < ' '; }) > line_ends_max) {
    fail(Code::out_of_range, "the header has over {} line ends, tabs and other control characters", line_ends_max);
  }
  HeaderReader reader;
  // The parser would take a NUL for the end.
  if (json.find('\0') != std::string_view::npos || !Json::sax_parse(json, &reader)) {
    fail(Code::data_loss, "the header is not a JSON object, or nests over {} deep", limits::nesting);
  }
  std::vector<Safetensor> tensors = std::move(reader.tensors);
  std::ranges::sort(tensors, {}, &Safetensor::name);
  if (const auto twice = std::ranges::adjacent_find(tensors, {}, &Safetensor::name); twice != tensors.end()) {
    fail(Code::data_loss, "the header has tensor {} twice", quote(twice->name));
  }
  check_adjoining(tensors);
  return tensors;
}

bool safetensors_has(DType dtype) { return std::ranges::count(type_names, dtype, &TypeName::dtype) > 0; }

std::string safetensors_header(std::span<const Safetensor> tensors) {
  Json header = Json::object();
  for (const auto& [name, array, offset] : tensors) {
    if (name == metadata_key || !is_printable(name)) {
      fail(Code::invalid_argument, "safetensors cannot hold a field with the name {}", quote(name));
    }
    header[name] = {{"dtype", std::ranges::find(type_names, array.dtype, &TypeName::dtype)->name},
                    {"shape", array.shape},
                    {"data_offsets", {offset, offset + array.size_bytes()}}};
  }
  std::string json = header.dump();
  json.append(-json.size() % sizeof(uint64_t), ' ');
  Buffer length;
  length.put_fixed<uint64_t>(json.size());
  return std::string(text_of(length.bytes())) + json;
}

}  // namespace tensorstash::formats
