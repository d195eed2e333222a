#include "codec/tensorflow/tensor_proto.h"

#include <google/protobuf/io/coded_stream.h>
#include <sys/mman.h>

#include "codec/tensorflow/record.h"
#include "tests/expect_error.h"

namespace tensorstash::tf {
namespace {

Buffer encoded(const Tensor& tensor, Layout layout, uint64_t limit = message_bytes_max) {
  Buffer out;
  put_tensor_proto(tensor, layout, out, limit);
  return out;
}

void expect_reads_back(const Buffer& message, const Tensor& tensor) {
  Value value;
  read_tensor_proto(message.bytes(), Repeats::refused, value);
  EXPECT_EQ(value.dtype, tensor.dtype);
  EXPECT_EQ(text_of(value.data), text_of(tensor.data));
}

TEST(TensorProto, TheBoundIsWhatEachDtypesWorstValueTakes) {
  const std::array<uint64_t, 2> shape = {3, 100};
  for (size_t number = 0; number < dtype_traits.size(); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (!is_numeric(dtype) || find_type(dtype) == nullptr) continue;
    SCOPED_TRACE(name_of(dtype));
    // All bits set is -1, or the largest unsigned value.
    const uint8_t byte = dtype == DType::int4 || dtype == DType::uint4 ? 0x0f : 0xff;
    const std::vector<uint8_t> worst(checked_size(shape, item_bytes(dtype)), dtype == DType::boolean ? 1 : byte);
    const Tensor tensor{dtype, shape, worst};
    if (const size_t most = find_type(dtype)->varint_bytes_max; most > 0) {
      EXPECT_EQ(google::protobuf::io::CodedOutputStream::VarintSize64(load_integer(dtype, worst.data())), most);
    }
    for (const Layout layout : {Layout::content, Layout::typed}) {
      const Buffer message = encoded(tensor, layout);
      EXPECT_EQ(message.size(), tensor_proto_bound(tensor, layout));
      EXPECT_EQ(message.size(), tensor_proto_bytes(tensor, layout));
      expect_reads_back(message, tensor);
    }
  }
}

TEST(TensorProto, WhatFitsIsNotRefused) {
  const std::array<uint64_t, 1> shape = {3};
  const std::string longest(20'000, 'x');
  Buffer strings;
  put_strings(std::array<std::string_view, 3>{"", "a", longest}, strings);
  const std::array<uint8_t, 24> zeros{};
  for (const Tensor& tensor : {Tensor{DType::bytes, shape, strings.bytes()},
                               Tensor{DType::variant, shape, strings.bytes()}, Tensor{DType::int64, shape, zeros}}) {
    const uint64_t size =
        std::min(tensor_proto_bytes(tensor, Layout::content), tensor_proto_bytes(tensor, Layout::typed));
    for (const Layout layout : {Layout::content, Layout::typed}) {
      EXPECT_GE(tensor_proto_bound(tensor, layout), encoded(tensor, layout).size());
      EXPECT_EQ(encoded(tensor, layout, size).size(), size);
      expect_reads_back(encoded(tensor, layout, size), tensor);
      EXPECT_ERROR(encoded(tensor, layout, size - 1), Code::out_of_range, fmt::format("of {} bytes", size).c_str());
    }
  }
}

TEST(TensorProto, OneBytePastProtobufsLimitTakesNoMemory) {
  // The message has 18 bytes besides, and the values cannot even be read.
  const std::array<uint64_t, 1> shape = {(uint64_t{1} << 31) - 18};
  void* const values = mmap(nullptr, shape[0], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(values, MAP_FAILED);
  const Tensor tensor{DType::float8_e5m2, shape, {static_cast<const uint8_t*>(values), shape[0]}};
  Buffer out;
  EXPECT_ERROR(put_tensor_proto(tensor, Layout::content, out), Code::out_of_range, "2147483648 bytes.*2147483647");
  EXPECT_EQ(out.capacity(), 0);
  munmap(values, shape[0]);
}

TEST(TFRecord, TheChecksumIsMaskedCrc32c) { EXPECT_EQ(record_checksum(bytes_of("123456789")), 0xc78a'b0e5); }

}  // namespace
}  // namespace tensorstash::tf
