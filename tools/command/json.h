#pragma once

#include <nlohmann/json.hpp>

#include "client/element.h"
#include "tools/command/values.h"

namespace tensorstash::command {

using Json = nlohmann::ordered_json;

/// ASCII alone, so that no control character reaches a terminal.
std::string dump(const Json& json, Json::error_handler_t if_not_utf8 = Json::error_handler_t::replace);
/// In hexadecimal unless it is text in UTF-8.
std::string dump_string(const String& string);
/// Prints an object up to one more key, whose value and the closing brace are the caller's to print.
void print_start(const Json& object, std::string_view last_key);

void print_json_element(const std::string& name, uint64_t index, const Element& element);

}  // namespace tensorstash::command
