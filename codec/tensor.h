#pragma once

#include <span>
#include <string>
#include <string_view>
#include <type_traits>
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

  /// For fields that were read, which are aligned for any type. Throws InvalidArgument if T does not match the dtype.
  /// A float of under 32 bits may be read as an unsigned integer, and anything as a class of its size.
  template <typename T>
  std::span<const T> values() const {
    if (!is_readable_as<T>()) fail_to_read_as(sizeof(T));
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }

 private:
  template <typename T>
  bool is_readable_as() const {
    using enum DTypeClass;
    const DTypeClass kind = traits_of(dtype).type_class;
    if (kind == string) return sizeof(T) == 1 && shape.empty();
    if (sizeof(T) != item_bytes(dtype)) return false;
    if (std::is_floating_point_v<T>) return kind == floating;
    if (std::is_signed_v<T>) return kind == signed_integer;
    return !std::is_unsigned_v<T> || kind == unsigned_integer || (kind == floating && sizeof(T) < sizeof(float));
  }
  [[noreturn]] void fail_to_read_as(size_t value_bytes) const;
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

/// Calls `visit(Bytes)` with each string of a tensor. These three throw DataLoss if the lengths disagree with the data.
template <typename Visit>
void for_each_string(const Tensor& tensor, Visit visit) {
  if (tensor.shape.empty()) return visit(tensor.data);
  ByteReader contents(tensor.data);
  ByteReader lengths(contents.take(checked_size(tensor.shape, sizeof(uint32_t))));
  while (!lengths.empty()) visit(contents.take(lengths.fixed<uint32_t>()));
  contents.expect_end("the last string");
}
std::vector<std::string_view> strings_of(const Tensor& tensor);
void check_strings(const Tensor& tensor);

/// One string of a NumPy "S" or "U" array, without its padding; the second as UTF-8.
std::string fixed_string_at(const Tensor& tensor, uint64_t position);

/// Such as "[3, 224, 224]".
std::string describe(Shape shape);

}  // namespace tensorstash
