#pragma once

#include <array>

#include "codec/bytes.h"

/// A TFRecord is a header, a payload, and the payload's checksum.
namespace tensorstash::tf {

constexpr size_t record_header_bytes = 12;

/// CRC-32C, masked.
uint32_t record_checksum(Bytes bytes);

/// The payload's length, and the checksum of that.
std::array<uint8_t, record_header_bytes> record_header(uint64_t length);
/// Whether `bytes` start with a header whose checksum is right.
bool is_record_header(Bytes bytes);

}  // namespace tensorstash::tf
