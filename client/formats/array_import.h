#pragma once

#include "client/formats/array_stream.h"
#include "client/formats/format.h"

namespace tensorstash::formats {

/// Element i is row i of each array, as NumPy's `array[i]` is. An array with no axes is in every element, and if there
/// are only such arrays, there is one element. A place that is not compressed must be exactly as long as its array.
void import_dict_of_arrays(InputFile& file, std::span<const FileArray> arrays, const Sink& sink);
/// The same for elements that are bare rows.
void import_array(InputFile& file, const FileArray& array, const Sink& sink);

/// Where the `chosen` names are among a file's `names`, in the order chosen; every position if none is chosen.
/// Throws InvalidArgument, listing what there is, for a name that is missing.
std::vector<size_t> choose_arrays(std::span<const std::string> names, FieldNames chosen);

/// Runs `action`, and puts an array's name, if it has one, in front of any Error.
void naming_array(std::string_view name, const std::function<void()>& action);

}  // namespace tensorstash::formats
