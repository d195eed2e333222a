#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tensorstash {

/// The kinds of failure. The numbers travel on the wire.
enum class Code : uint8_t {
  invalid_argument = 1,
  out_of_range = 2,  ///< A size limit or an overflow.
  not_found = 3,
  already_exists = 4,
  incomplete = 5,
  data_loss = 6,
  resource_exhausted = 7,
  permission_denied = 8,
  unavailable = 9,
  unimplemented = 10,
};

/// The name that users see, such as "DataLoss".
std::string_view name_of(Code code);

/// Every failure that tensorstash reports, but for an index out of bounds, which is std::out_of_range.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }

 private:
  Code code_;
};

/// Users' text in double quotes, with control characters and broken UTF-8 escaped: safe in a log or a terminal.
std::string quote(std::string_view text);

bool is_utf8(std::string_view text);
/// Whether `text` is well-formed UTF-8 with no control characters.
bool is_printable(std::string_view text);

}  // namespace tensorstash
