#include "client/formats/array_stream.h"

#include <isa-l/crc.h>

#include "client/formats/npy_header.h"
#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {

void ArrayStream::mark() {
  // A position in what one member decompresses to would not say which member.
  place_.compression == Compression::deflate ? file_.mark(place_.offset) : in_.mark();
}

Bytes ArrayStream::take(uint64_t count) {
  mark();
  const Bytes bytes = in_.take(count);
  if (place_.crc) crc_ = crc32_gzip_refl(crc_, bytes.data(), bytes.size());
  return bytes;
}

void ArrayStream::take_into(uint64_t count, Buffer& out) {
  constexpr uint64_t step_bytes = 256 * limits::KiB;
  for (uint64_t done = 0; done < count; done += step_bytes) out.put(take(std::min(step_bytes, count - done)));
}

void ArrayStream::finish() {
  mark();
  if (!in_.at_end()) fail(Code::data_loss, "there are more bytes than its shape takes");
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  if (place_.crc && crc_ != *place_.crc) {
    file_.mark(place_.offset);
    fail(Code::data_loss, "its bytes fail their checksum");
  }
#endif
}

FileArray read_npy_at(InputFile& file, const ArrayPlace& place) {
  file.mark(place.offset);
  Input in(file, place.compression, place.offset, place.stored_bytes);
  StoredArray array = read_npy_header([&](uint64_t count) { return in.take(count); });
  return {.place = place, .header_bytes = in.position(), .array = std::move(array)};
}

}  // namespace tensorstash::formats
