#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "codec/error.h"

namespace tensorstash {

static_assert(std::endian::native == std::endian::little, "tensorstash runs on little-endian hosts");

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

/// Vector code may read, and ignore, this many bytes past the end of its input. Buffers and mappings provide them.
constexpr size_t slack_bytes = 256;

inline Bytes bytes_of(std::string_view text) { return {reinterpret_cast<const uint8_t*>(text.data()), text.size()}; }
inline std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

template <typename T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(T value, uint8_t* to) {
  std::memcpy(to, &value, sizeof value);
}

constexpr size_t varint_bytes_max = 10;
constexpr size_t varint_bytes(uint64_t value) { return (static_cast<size_t>(std::bit_width(value | 1)) + 6) / 7; }

/// Writes `value` as LEB128 and returns the end.
inline uint8_t* store_varint(uint64_t value, uint8_t* to) {
  for (; value >= 0x80; value >>= 7) *to++ = static_cast<uint8_t>(value | 0x80);
  *to++ = static_cast<uint8_t>(value);
  return to;
}

/// Growable, uninitialised, 64-byte-aligned memory, with `slack_bytes` behind its capacity to read or scribble on.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Bytes bytes) { put(bytes); }
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  uint8_t* data() { return data_; }
  const uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return size_ == 0; }
  Bytes bytes() const { return {data_, size_}; }

  void clear() { size_ = 0; }
  void reserve(size_t capacity) {
    if (capacity > capacity_ || data_ == nullptr) grow(capacity);
  }
  /// Keeps the content; new bytes are uninitialised.
  void resize(size_t size) {
    reserve(size);
    size_ = size;
  }
  /// Adds `count` uninitialised bytes and returns their start.
  uint8_t* extend(size_t count) {
    resize(size_ + count);
    return data_ + size_ - count;
  }

  void put(Bytes bytes) {
    if (!bytes.empty()) std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
  }
  template <typename T>
  void put_fixed(T value) {
    store(value, extend(sizeof value));
  }
  void put_varint(uint64_t value) {
    reserve(size_ + varint_bytes_max);
    size_ = static_cast<size_t>(store_varint(value, data_ + size_) - data_);
  }
  /// The length as a varint, then the bytes.
  void put_sized(Bytes bytes) {
    put_varint(bytes.size());
    put(bytes);
  }

 private:
  void grow(size_t capacity);
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

/// Reads what a Buffer wrote. Throws DataLoss where the input ends early or is malformed.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : next_(bytes.data()), end_(bytes.data() + bytes.size()) {}

  size_t remaining() const { return static_cast<size_t>(end_ - next_); }
  bool empty() const { return next_ == end_; }
  /// What has not been read yet.
  Bytes rest() const { return {next_, end_}; }

  Bytes take(uint64_t count) {
    if (count > remaining()) fail_short(count);
    next_ += count;
    return {next_ - count, next_};
  }
  template <typename T>
  T fixed() {
    return load<T>(take(sizeof(T)).data());
  }
  uint64_t varint() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = fixed<uint8_t>();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    fail_overlong();
  }
  /// A varint that may not pass `most`; `what` names it in the error.
  uint64_t varint(uint64_t most, const char* what) {
    const uint64_t value = varint();
    if (value > most) fail_above(value, most, what);
    return value;
  }
  Bytes sized() { return take(varint()); }
  /// Throws unless everything has been read; `what` names the input in the error.
  void expect_end(const char* what) const {
    if (!empty()) fail_left_over(what);
  }

 private:
  [[noreturn]] void fail_short(uint64_t count) const;
  [[noreturn]] void fail_left_over(const char* what) const;
  [[noreturn]] static void fail_overlong();
  [[noreturn]] static void fail_above(uint64_t value, uint64_t most, const char* what);

  const uint8_t* next_;
  const uint8_t* end_;
};

}  // namespace tensorstash
