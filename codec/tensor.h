#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/bytes.h"
#include "codec/dtype.h"

namespace tensorstash {

using Shape = std::span<const uint64_t>;

/// A view of one field's value: row-major and little-endian.
/// A 0-d string is its bytes. An array of strings is each one's length as a uint32, then all of them back to back.
struct Tensor {
  DType dtype = DType::none;
  Shape shape;
  Bytes data;

  /// For fields that were read, which are aligned for any type.
  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }
};

/// These throw OutOfRange where the result would pass 2^63-1.
uint64_t checked_sum(uint64_t a, uint64_t b);
uint64_t checked_product(uint64_t a, uint64_t b);
/// The number of values in `shape`, times `item_bytes`. A zero does not excuse other dimensions that overflow.
uint64_t checked_size(Shape shape, uint64_t item_bytes);

/// Throws OutOfRange, naming the size and the limit, if an element cannot be this large.
void check_element_bytes(uint64_t bytes);

/// Lays out `strings` as the data of an array of strings.
void put_strings(std::span<const std::string_view> strings, Buffer& out);
/// The strings in a tensor of dtype `bytes` or `text`. Throws DataLoss if the lengths disagree with the data.
std::vector<std::string_view> strings_of(const Tensor& tensor);
/// One string of a NumPy "S" or "U" array, without its padding; the second as UTF-8.
std::string fixed_string_at(const Tensor& tensor, uint64_t position);

/// Such as "[3, 224, 224]".
std::string describe(Shape shape);

}  // namespace tensorstash
