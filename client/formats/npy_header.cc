#include "client/formats/npy_header.h"

#include <algorithm>
#include <charconv>

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

constexpr size_t header_bytes_max = 1 * limits::MiB;
constexpr size_t header_alignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr auto type_codes = [] {
  using enum DType;
  return std::to_array<TypeCode>({{"b1", boolean},
                                  {"i1", int8},
                                  {"i2", int16},
                                  {"i4", int32},
                                  {"i8", int64},
                                  {"u1", uint8},
                                  {"u2", uint16},
                                  {"u4", uint32},
                                  {"u8", uint64},
                                  {"f2", float16},
                                  {"f4", float32},
                                  {"f8", float64},
                                  {"c8", complex64},
                                  {"c16", complex128}});
}();

/// TensorFlow's quantized types are records of one integer: "qint8" holds an "int8".
DType integer_within(DType dtype) {
  return name_of(dtype).starts_with('q') ? dtype_named(name_of(dtype).substr(1)).value_or(DType::none) : DType::none;
}

std::string descr_of(const StoredArray& array) {
  if (array.holds_strings()) return fmt::format("'{}{}'", array.form == Form::fixed_text ? "<U" : "|S", array.width);
  if (const DType integer = integer_within(array.dtype); integer != DType::none) {
    return fmt::format("[('{}', {})]", name_of(array.dtype), descr_of({.dtype = integer}));
  }
  const auto* const found = std::ranges::find(type_codes, array.dtype, &TypeCode::dtype);
  return found == type_codes.end() ? "" : fmt::format("'{}{}'", item_bytes(array.dtype) == 1 ? '|' : '<', found->code);
}

void set_type(StoredArray& array, std::string_view descr) {
  std::string_view code = descr;
  array.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) {
    fail(Code::invalid_argument, "the array holds pickled objects, which are never loaded; save numbers or strings");
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    array.form = code.front() == 'U' ? Form::fixed_text : Form::fixed_bytes;
    array.dtype = code.front() == 'U' ? DType::uint32 : DType::uint8;
    const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), array.width);
    if (error != std::errc() || end != code.data() + code.size()) {
      fail(Code::data_loss, "the header's dtype {} is malformed", quote(descr));
    }
    return;
  }
  const auto* const found = std::ranges::find(type_codes, code, &TypeCode::code);
  if (found == type_codes.end()) {
    fail(Code::unimplemented, "the dtype {} cannot be stored; {}", quote(descr),
         code.starts_with('V') ? "it is all that NumPy saves of bfloat16 and float8, so use safetensors for those"
                               : "convert it with astype or view");
  }
  array.dtype = found->dtype;
}

/// Reads the few kinds of Python literal that a header holds.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  StoredArray parse() {
    std::vector<std::string_view> keys;
    expect("{");
    until("}", [&] {
      const std::string_view key = string();
      if (std::ranges::count(keys, key) > 0) fail(Code::data_loss, "the header has {} twice", quote(key));
      keys.push_back(key);
      expect(":");
      parse_value(key);
    });
    skip_spaces();
    if (!rest_.empty()) fail_expecting("its end");
    if (keys.size() != 3) fail(Code::data_loss, R"(the header lacks "descr", "fortran_order" or "shape")");
    return array_;
  }

 private:
  void parse_value(std::string_view key) {
    if (key == "descr") {
      take("[") ? parse_record() : set_type(array_, string());
    } else if (key == "fortran_order") {
      array_.fortran_order = take("True");
      if (!array_.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      until(")", [&] { array_.shape.push_back(dimension()); });
    } else {
      fail(Code::data_loss, "the header has the unknown key {}", quote(key));
    }
  }

  void parse_record() {
    if (rest_.find("'|O'") != std::string_view::npos) set_type(array_, "|O");
    if (take("(") && !take("(")) {
      const DType quantized = dtype_named(string()).value_or(DType::none);
      if (integer_within(quantized) != DType::none && take(",") && !take("[")) {
        set_type(array_, string());
        if (array_.dtype == integer_within(quantized) && take(")") && take("]")) {
          array_.dtype = quantized;
          return;
        }
      }
    }
    fail(Code::unimplemented, "a structured dtype cannot be stored; save its fields as the arrays of an .npz file");
  }

  uint64_t dimension() {
    if (array_.shape.size() == limits::rank) fail(Code::out_of_range, "the array has over {} axes", limits::rank);
    skip_spaces();
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail_expecting("a dimension");
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    take("L");  // As Python 2 wrote it.
    return value;
  }

  std::string_view string() {
    const char mark = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) fail_expecting("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  /// Items with commas between them, and perhaps one after them.
  void until(std::string_view close, const std::function<void()>& parse_item) {
    while (!take(close)) {
      parse_item();
      if (!take(",")) return expect(close);
    }
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail_expecting(quote(token));
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    fail(Code::data_loss, "the header has {} in place of {}", quote(rest_.substr(0, 16)), what);
  }

  std::string_view rest_;
  StoredArray array_;
};

}  // namespace

StoredArray read_npy_header(const std::function<Bytes(uint64_t)>& take) {
  if (text_of(take(npy_magic.size())) != npy_magic) fail(Code::data_loss, "this does not start as a .npy file does");
  const auto [major, minor] = load<std::array<uint8_t, 2>>(take(2).data());
  if (major < 1 || major > 3 || minor != 0) fail(Code::unimplemented, ".npy version {}.{} is unknown", major, minor);
  const uint32_t size = major == 1 ? load<uint16_t>(take(2).data()) : load<uint32_t>(take(4).data());
  if (size > header_bytes_max) {
    fail(Code::out_of_range, "a header of {} bytes is over the limit of {}", size, header_bytes_max);
  }
  return HeaderParser(text_of(take(size))).parse();
}

bool npy_has(DType dtype) { return !descr_of({.dtype = dtype}).empty(); }

std::string npy_header(const StoredArray& array) {
  std::string dict = fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': (", descr_of(array));
  for (const uint64_t dimension : array.shape) dict += fmt::format("{}, ", dimension);
  dict += ")}";
  Buffer header(bytes_of(npy_magic));
  header.put_fixed(std::array<uint8_t, 2>{1, 0});
  dict.append(header_alignment - 1 - (header.size() + sizeof(uint16_t) + dict.size()) % header_alignment, ' ');
  dict += '\n';
  header.put_fixed(static_cast<uint16_t>(dict.size()));
  return std::string(text_of(header.bytes())) + dict;
}

}  // namespace tensorstash::formats
