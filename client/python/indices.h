#pragma once

#include <vector>

#include "client/python/runtime.h"

namespace tensorstash::python {

/// Takes any integer; a negative one counts from the end. Throws IndexError outside `length`, or else TypeError.
uint64_t index_from(nb::handle index, uint64_t length);

/// The same for an iterable, an array or a tensor of integers. A mask of bools is a TypeError.
std::vector<uint64_t> indices_from(nb::handle indices, uint64_t length);

}  // namespace tensorstash::python
