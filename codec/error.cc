#include "codec/error.h"

#include <array>

#include "codec/fail.h"
#include "codec/text.h"

namespace tensorstash {
namespace {

/// The length of the well-formed character that `text` starts with, or 0.
size_t character_prefix(std::string_view text) {
  if (static_cast<uint8_t>(text[0]) < 0x80) return 1;
  std::string_view rest = text;
  const char32_t character = take_character(rest);
  const bool surrogate = character >= 0xd800 && character <= 0xdfff;
  return surrogate ? 0 : text.size() - rest.size();
}

/// The same, but 0 for a control character.
size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = character_prefix(text);
  const bool control =
      lead < 0x20 || lead == 0x7f || (lead == 0xc2 && length > 0 && static_cast<uint8_t>(text[1]) < 0xa0);
  return control ? 0 : length;
}

/// Whether it would reorder the line that it is in.
bool sets_direction(char32_t character) {
  return character == 0x61c || character == 0x200e || character == 0x200f ||
         (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
}

bool consists_of(std::string_view text, size_t (*prefix)(std::string_view)) {
  while (!text.empty()) {
    const size_t length = prefix(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

}  // namespace

std::string_view name_of(Code code) {
  constexpr std::array<std::string_view, 11> names = {
      "Error",    "InvalidArgument",   "OutOfRange",       "NotFound",    "AlreadyExists", "Incomplete",
      "DataLoss", "ResourceExhausted", "PermissionDenied", "Unavailable", "Unimplemented"};
  const auto index = static_cast<size_t>(code);
  return names[index < names.size() ? index : 0];
}

void throw_formatted(Code code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const size_t length = printable_prefix(text);
    if (text[0] == '"' || text[0] == '\\') quoted += '\\';
    std::string_view rest = text;
    if (length == 0) {
      quoted += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    } else if (const char32_t character = take_character(rest); sets_direction(character)) {
      quoted += fmt::format("\\u{:04x}", uint32_t{character});
    } else {
      quoted += text.substr(0, length);
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return quoted + '"';
}

bool is_utf8(std::string_view text) { return consists_of(text, character_prefix); }

bool is_printable(std::string_view text) { return consists_of(text, printable_prefix); }

}  // namespace tensorstash
