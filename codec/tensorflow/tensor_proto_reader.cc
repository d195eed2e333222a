#include <algorithm>

#include "codec/tensorflow/tensor_proto.h"

namespace tensorstash::tf {
namespace {

template <typename Visit>
void for_each_typed_field(Bytes message, const Type& type, Visit visit) {
  for_each_field(message, [&](const WireField& field) {
    if (field.number == static_cast<uint8_t>(type.field)) return visit(field);
    // TensorFlow would pass over these, and fill the tensor with zeros.
    if (field.number >= static_cast<uint8_t>(TensorField::float_val) &&
        field.number <= static_cast<uint8_t>(TensorField::float8_val)) {
      fail(Code::data_loss, "a tensor of {} has values in field {}, which is for another dtype", name_of(type.dtype),
           field.number);
    }
  });
}

void check_count(uint64_t given, Repeats repeats, const Value& out) {
  if (repeats == Repeats::refused && given != checked_size(out.shape, 1)) {
    fail(Code::data_loss, "a tensor of shape {} has {} values", describe(out.shape), given);
  }
}

void read_content(Bytes content, Value& out) {
  const uint64_t size = fixed_bytes(out.dtype, out.shape);
  if (!is_string(out.dtype)) {
    if (content.size() != size) {
      fail(Code::data_loss, "a tensor has {} bytes, but {}{} takes {}", content.size(), name_of(out.dtype),
           describe(out.shape), size);
    }
    check_values(out.dtype, content);
    out.data = content;
    return;
  }
  ByteReader in(content);
  uint64_t total = 0;
  for (uint64_t left = checked_size(out.shape, 1); left > 0; --left) {
    const uint64_t length = in.varint(in.remaining(), "a string's length");
    total = checked_sum(total, length);
    out.storage.put_fixed(static_cast<uint32_t>(length));
  }
  if (total != in.remaining()) {
    fail(Code::data_loss, "a tensor's strings have {} bytes, but their lengths add up to {}", in.remaining(), total);
  }
  check_element_bytes(size + total);
  if (!out.shape.empty()) out.storage.put(in.rest());
  out.data = out.shape.empty() ? in.rest() : out.storage.bytes();
}

/// Fills `out` up to `size` bytes with copies of its last `width`.
void repeat_last(size_t width, uint64_t size, Buffer& out) {
  const size_t start = out.size() - width;
  out.resize(size);
  for (uint64_t done = width; start + done < size; done *= 2) {
    std::memcpy(out.data() + start + done, out.data() + start, std::min(done, size - start - done));
  }
}

void read_typed_numbers(Bytes message, const Type& type, Repeats repeats, Value& out) {
  const uint64_t size = fixed_bytes(out.dtype, out.shape);
  const size_t width = item_bytes(out.dtype);
  const size_t part = traits_of(out.dtype).type_class == DTypeClass::complex ? width / 2 : width;
  const uint64_t mask = out.dtype == DType::int4 || out.dtype == DType::uint4 ? 0xf : ~uint64_t{0};
  Buffer& values = out.storage;
  for_each_typed_field(message, type, [&](const WireField& field) {
    if (type.varint_bytes_max == 0) return values.put(part == 1 ? field.sized() : field.fixed_values(part));
    // The buffer's slack takes the bytes that a narrow value does not keep.
    field.for_each_varint([&](uint64_t value) {
      store(out.dtype == DType::boolean ? std::min<uint64_t>(value, 1) : value & mask, values.extend(width));
    });
  });
  if (values.size() % width != 0) fail(Code::data_loss, "a complex value has no imaginary part");
  check_count(values.size() / width, repeats, out);
  if (values.empty()) std::memset(values.extend(width), 0, width);
  repeat_last(width, size, values);
  out.data = values.bytes();
}

void read_typed_strings(Bytes message, const Type& type, Repeats repeats, Value& out) {
  const uint64_t lengths_bytes = fixed_bytes(out.dtype, out.shape);
  const uint64_t count = checked_size(out.shape, 1);
  uint64_t given = 0;
  uint64_t total = 0;
  Bytes last;
  for_each_typed_field(message, type, [&](const WireField& field) {
    if (++given > count) return;
    last = field.sized();
    total += last.size();
  });
  check_count(given, repeats, out);
  out.data = last;
  if (out.shape.empty()) return;

  const uint64_t kept = std::min(given, count);
  const uint64_t size = checked_sum(lengths_bytes + total, checked_product(count - kept, last.size()));
  check_element_bytes(size);
  Buffer& values = out.storage;
  values.reserve(size);
  values.resize(lengths_bytes);
  uint64_t position = 0;
  const auto put = [&](Bytes string) {
    store(static_cast<uint32_t>(string.size()), values.data() + sizeof(uint32_t) * position++);
    values.put(string);
  };
  for_each_typed_field(message, type, [&](const WireField& field) {
    if (position < count) put(field.payload);
  });
  while (position < count) put(last);
  out.data = values.bytes();
}

}  // namespace

void read_tensor_proto(Bytes message, Repeats repeats, Value& out) {
  uint64_t number = 0;
  Bytes content;
  out.shape.clear();
  out.storage.clear();
  for_each_field(message, [&](const WireField& field) {
    if (field.number == static_cast<uint8_t>(TensorField::dtype)) number = field.integer();
    if (field.number == static_cast<uint8_t>(TensorField::tensor_shape)) read_shape(field.sized(), out.shape);
    if (field.number == static_cast<uint8_t>(TensorField::tensor_content)) content = field.sized();
  });
  const Type& type = type_numbered(number);
  out.dtype = type.dtype;
  if (!content.empty()) return read_content(content, out);
  (is_string(out.dtype) ? read_typed_strings : read_typed_numbers)(message, type, repeats, out);
}

}  // namespace tensorstash::tf
