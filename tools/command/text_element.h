#pragma once

#include "client/element.h"

namespace tensorstash::command {

/// Prints each field's path, type and values for people: a few lines for a field of any size and rank.
void print_element(const Element& element);

}  // namespace tensorstash::command
