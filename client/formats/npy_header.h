#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "client/formats/stored_array.h"

/// The header of NumPy's .npy format, versions 1 to 3: a Python dict of "descr", "fortran_order" and "shape".
namespace tensorstash::formats {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// `take` gives that many more bytes, or throws. Throws DataLoss if the header is malformed,
/// InvalidArgument for pickled objects, and Unimplemented for a dtype that cannot be stored.
StoredArray read_npy_header(const std::function<Bytes(uint64_t)>& take);

/// Whether a header can name this numeric dtype.
bool npy_has(DType dtype);

/// All that comes before the values of a little-endian array in C order.
std::string npy_header(const StoredArray& array);

}  // namespace tensorstash::formats
