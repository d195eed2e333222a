#pragma once

#include <vector>

#include "client/padding.h"
#include "client/python/runtime.h"

namespace tensorstash::python {

/// Takes any integer; a negative one counts from the end. Throws IndexError outside `length`, or else TypeError.
uint64_t index_from(nb::handle index, uint64_t length);

/// The same for an iterable, an array or a tensor of integers. A mask of bools is a TypeError.
std::vector<uint64_t> indices_from(nb::handle indices, uint64_t length);

nb::object list_of(std::span<const uint64_t> indices);
/// An int64 array.
nb::object array_of(std::span<const uint64_t> indices);

/// Throws TypeError, naming `what`, unless `value` is a real number.
Number number_from(nb::handle value, const char* what);

}  // namespace tensorstash::python
