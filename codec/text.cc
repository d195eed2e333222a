#include "codec/text.h"

#include <array>
#include <bit>

#include "codec/fail.h"

namespace tensorstash {
namespace {

constexpr char32_t character_max = 0x10ffff;
constexpr char32_t escape_base = 0xdc00;

size_t utf8_bytes(char32_t character) {
  return character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
}

}  // namespace

void put_utf8(char32_t character, std::string& out) {
  if (character > character_max) fail(Code::data_loss, "{:#x} is not a Unicode character", uint32_t{character});
  constexpr std::array<uint32_t, 4> leads = {0, 0xc0, 0xe0, 0xf0};
  size_t left = utf8_bytes(character) - 1;
  out += static_cast<char>(leads[left] | character >> (6 * left));
  while (left-- > 0) out += static_cast<char>(0x80 | (character >> (6 * left) & 0x3f));
}

char32_t take_character(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  char32_t character = lead & (0x7fU >> length);
  size_t taken = 0;
  for (; taken + 1 < length && taken < text.size() && (text[taken] & 0xc0) == 0x80; ++taken) {
    character = character << 6 | (text[taken] & 0x3f);
  }
  if (length == 1 || taken + 1 != length || utf8_bytes(character) != length || character > character_max) {
    return escape_base + lead;
  }
  text.remove_prefix(taken);
  return character;
}

std::string text_of_name(std::string_view name) {
  std::string text;
  text.reserve(name.size());
  while (!name.empty()) put_utf8(take_character(name), text);
  return text;
}

std::string name_of_text(std::string_view text) {
  std::string name;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    if (character >= escape_base + 0x80 && character <= escape_base + 0xff) {
      name += static_cast<char>(character - escape_base);
    } else {
      put_utf8(character, name);
    }
  }
  return name;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace tensorstash
