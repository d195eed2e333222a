#pragma once

#include <vector>

#include "client/formats/array_stream.h"

/// Finds where a zip file's members lie. Zip libraries keep that to themselves, and it lets all the members be read
/// side by side, through an inflater that is several times faster than theirs.
namespace tensorstash::formats {

constexpr std::string_view zip_member_magic = "PK\x03\x04";
constexpr std::string_view zip_end_magic = "PK\x05\x06";

struct ZipMember {
  std::string name;
  ArrayPlace place;
  /// Once decompressed.
  uint64_t size_bytes = 0;
};

/// In the directory's order. Throws DataLoss for damage, and Unimplemented for encryption or a method but deflate.
std::vector<ZipMember> read_zip_directory(InputFile& file);

}  // namespace tensorstash::formats
