#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/stored_array.h"

/// The header of a safetensors file: its length as a uint64, then JSON that places each tensor in the rest of the file.
namespace tensorstash::formats {

struct Safetensor {
  std::string name;
  StoredArray array;
  /// From the end of the header.
  uint64_t offset = 0;
};

/// The tensors in name order. They follow one another with no gap or overlap, or this throws DataLoss.
std::vector<Safetensor> parse_safetensors_header(std::string_view json);

bool safetensors_has(DType dtype);

/// The length and the JSON. Throws InvalidArgument for a name that cannot be a tensor's.
std::string safetensors_header(std::span<const Safetensor> tensors);

}  // namespace tensorstash::formats
