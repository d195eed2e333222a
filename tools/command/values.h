#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "codec/schema.h"

namespace tensorstash::command {

struct Real {
  /// Exact, since a double holds every narrower float.
  double value = 0;
  /// As stored, which tells one NaN from another.
  uint64_t bits = 0;
};
struct Complex {
  Real real;
  Real imaginary;
};
struct String {
  std::string content;
  /// Otherwise bytes. Text is UTF-8 unless its writer broke that rule, as Python's lone surrogates do.
  bool is_text = true;
};
/// Such as "-0x1f".
struct BigInteger {
  std::string hexadecimal;
};

using Value = std::variant<std::monostate, bool, int64_t, uint64_t, Real, Complex, String, BigInteger>;

template <typename... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};
template <typename... Functions>
Overloaded(Functions...) -> Overloaded<Functions...>;

/// A field's values as its writer meant them: a NumPy "U" array, say, is strings and not the code points that hold
/// them. It refers to the tensor's memory.
class Values {
 public:
  Values(const Tensor& tensor, Form form);

  Shape shape() const { return shape_; }
  uint64_t size() const { return checked_size(shape_, 1); }
  /// In row-major order.
  Value operator[](uint64_t position) const;

 private:
  Tensor tensor_;
  Form form_;
  Shape shape_;
  std::vector<std::string_view> strings_;
};

/// The dtype that a field's writer would name, which for some forms is not the one that is stored.
std::string_view shown_dtype(Form form, DType dtype);
/// How many of the stored dimensions are the field's own, which a string's width is not.
size_t shown_rank(Form form, size_t stored_rank);

std::string_view name_of(Form form);
std::string_view name_of(NodeKind kind);
using tensorstash::name_of;

}  // namespace tensorstash::command
