#include "codec/tensorflow/record.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace tensorstash::tf {

uint32_t record_checksum(Bytes bytes) {
  // The library takes its length as an int.
  constexpr size_t step_max = size_t{1} << 30;
  uint32_t crc = ~uint32_t{0};
  while (!bytes.empty()) {
    const size_t step = std::min(bytes.size(), step_max);
    crc = crc32_iscsi(const_cast<uint8_t*>(bytes.data()), static_cast<int>(step), crc);
    bytes = bytes.subspan(step);
  }
  return std::rotr(~crc, 15) + 0xa282'ead8;
}

std::array<uint8_t, record_header_bytes> record_header(uint64_t length) {
  std::array<uint8_t, record_header_bytes> header{};
  store(length, header.data());
  store(record_checksum({header.data(), sizeof length}), header.data() + sizeof length);
  return header;
}

bool is_record_header(Bytes bytes) {
  return bytes.size() >= record_header_bytes &&
         record_checksum(bytes.first(sizeof(uint64_t))) == load<uint32_t>(bytes.data() + sizeof(uint64_t));
}

}  // namespace tensorstash::tf
