#pragma once

#include "client/formats/format.h"

namespace tensorstash::formats {

struct PlannedFile {
  std::string path;
  /// Null if it is not known yet.
  const Format* format = nullptr;
  /// How much there is to read.
  uint64_t bytes = 0;
};

/// Throws InvalidArgument if `fields` are chosen, and a file of this format has none to choose from.
void check_takes_fields(const Format& format, FieldNames fields, const std::string& path);

/// Gives the elements of all the files in order, and tells `on_read` of bytes that add up to theirs. Small files are
/// read ahead on other threads, but both functions are called only on this one.
void read_files(std::span<const PlannedFile> files, FieldNames fields, const Sink& sink,
                const std::function<void(uint64_t)>& on_read);

}  // namespace tensorstash::formats
