#pragma once

#include "client/formats/input.h"
#include "client/formats/stored_array.h"

namespace tensorstash::formats {

/// The part of a file that holds one array.
struct ArrayPlace {
  uint64_t offset = 0;
  uint64_t stored_bytes = 0;
  Compression compression = Compression::none;
  /// Of all that it decompresses to, if it is a member of a zip file.
  std::optional<uint32_t> crc;
};

struct FileArray {
  std::string name;
  ArrayPlace place;
  /// What comes before the values, once decompressed.
  uint64_t header_bytes = 0;
  StoredArray array;
};

/// Reads a place from start to end, and marks the file as it goes.
class ArrayStream {
 public:
  ArrayStream(InputFile& file, const ArrayPlace& place)
      : file_(file), place_(place), in_(file, place.compression, place.offset, place.stored_bytes) {}

  /// As Input::take.
  Bytes take(uint64_t count);
  /// Adds to `out` only as fast as the bytes turn out to exist.
  void take_into(uint64_t count, Buffer& out);
  /// Throws DataLoss unless all has been taken and the checksums hold.
  void finish();

 private:
  void mark();

  InputFile& file_;
  ArrayPlace place_;
  Input in_;
  uint32_t crc_ = 0;
};

/// Reads the .npy header that `place` starts with.
FileArray read_npy_at(InputFile& file, const ArrayPlace& place);

}  // namespace tensorstash::formats
