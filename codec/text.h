#pragma once

#include <string>
#include <string_view>

// Stored text is UTF-8 in which, as in Python's strings, a lone surrogate is a character like any other.

namespace tensorstash {

/// Throws DataLoss for a number past the last character.
void put_utf8(char32_t character, std::string& out);
/// Takes the first character off `text`, which is not empty. A byte that starts none becomes a surrogate, as in Python.
char32_t take_character(std::string_view& text);

/// Between text and a file's name, which may be any bytes, as Python's os.fsdecode and os.fsencode convert them.
std::string text_of_name(std::string_view name);
std::string name_of_text(std::string_view text);

/// With its ASCII letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace tensorstash
