#pragma once

#include <string_view>
#include <vector>

#include "client/formats/input.h"

namespace tensorstash::formats {

/// The file that stands for a folder written by tf.data.Dataset.save.
constexpr std::string_view saved_dataset_marker = "snapshot.metadata";

/// Byte by byte, but runs of digits by their value, so that "shard-2" comes before "shard-10".
bool natural_less(std::string_view a, std::string_view b);

/// What a folder holds, in natural order, but for names that start with a dot.
std::vector<Path> entries_of(const Path& folder);

struct FoundFile {
  /// Not a Path, which takes several times the memory and the time.
  std::string path;
  uint64_t size = 0;
};

/// The files that `argument` stands for, in natural order: itself, all below a folder, or those that a glob matches.
/// Throws NotFound if there are none, or if braces spell out a name that is missing.
std::vector<FoundFile> files_at(const Path& argument);

}  // namespace tensorstash::formats
