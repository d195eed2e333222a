#include "client/formats/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

using Json = nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";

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

std::vector<uint64_t> counts_in(const Json& entry, const char* key, const std::string& name) {
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_array() || !std::ranges::all_of(*found, &Json::is_number_unsigned)) {
    fail(Code::data_loss, "the header gives tensor {} no list of counts as its {}", quote(name), key);
  }
  return found->get<std::vector<uint64_t>>();
}

Safetensor parse_tensor(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) {
    fail(Code::data_loss, "the header gives tensor {} no dtype", quote(name));
  }
  const auto& type_name = dtype->get_ref<const std::string&>();
  const auto* const type = std::ranges::find(type_names, type_name, &TypeName::name);
  if (type == type_names.end()) {
    fail(Code::unimplemented, "tensor {} has the dtype {}, which cannot be stored", quote(name), quote(type_name));
  }
  const StoredArray array{.dtype = type->dtype, .shape = counts_in(entry, "shape", name)};
  if (array.shape.size() > limits::rank) {
    fail(Code::out_of_range, "tensor {} has over {} axes", quote(name), limits::rank);
  }
  const std::vector<uint64_t> offsets = counts_in(entry, "data_offsets", name);
  if (offsets.size() != 2 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != array.size_bytes()) {
    fail(Code::data_loss, "the offsets of tensor {} do not span the {} bytes of {}{}", quote(name), array.size_bytes(),
         name_of(array.dtype), describe(array.shape));
  }
  return {name, array, offsets[0]};
}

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
  // The parser would take a NUL for the end.
  const Json header = json.find('\0') == std::string_view::npos ? Json::parse(json, nullptr, false) : Json();
  if (!header.is_object()) fail(Code::data_loss, "the header is not a JSON object");
  std::vector<Safetensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != metadata_key) tensors.push_back(parse_tensor(name, entry));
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
