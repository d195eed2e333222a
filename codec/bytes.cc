#include "codec/bytes.h"

#include <algorithm>
#include <new>

#include "codec/fail.h"

namespace tensorstash {
namespace {
constexpr std::align_val_t alignment{64};
}

Buffer::~Buffer() { ::operator delete(data_, alignment); }

void Buffer::grow(size_t capacity) {
  capacity = std::max(capacity, capacity_ * 2);
  auto* grown = static_cast<uint8_t*>(::operator new(capacity + slack_bytes, alignment));
  if (size_ > 0) std::memcpy(grown, data_, size_);
  ::operator delete(data_, alignment);
  data_ = grown;
  capacity_ = capacity;
}

void ByteReader::fail_short(uint64_t count) const {
  fail(Code::data_loss, "{} bytes are needed where {} are left", count, remaining());
}

void ByteReader::fail_left_over(const char* what) const {
  fail(Code::data_loss, "{} bytes are left over after {}", remaining(), what);
}

void ByteReader::fail_overlong() { fail(Code::data_loss, "a varint is longer than ten bytes"); }

void ByteReader::fail_above(uint64_t value, uint64_t most, const char* what) {
  fail(Code::data_loss, "{} is {}, and may be at most {}", what, value, most);
}

}  // namespace tensorstash
