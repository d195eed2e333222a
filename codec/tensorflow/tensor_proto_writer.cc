#include <algorithm>

#include "codec/tensorflow/tensor_proto.h"

namespace tensorstash::tf {
namespace {

/// No string is as long as 2^35.
constexpr uint64_t length_bytes_max = 5;

template <typename Visit>
void for_each_integer(const Tensor& tensor, Visit visit) {
  const size_t width = item_bytes(tensor.dtype);
  for (size_t at = 0; at < tensor.data.size(); at += width) visit(load_integer(tensor.dtype, &tensor.data[at]));
}

class Encoding {
 public:
  Encoding(const Tensor& tensor, Layout layout)
      : tensor_(tensor),
        type_(*find_type(tensor.dtype)),
        count_(checked_size(tensor.shape, 1)),
        field_(static_cast<uint8_t>(layout == Layout::typed ? type_.field : TensorField::tensor_content)),
        field_for_each_(layout == Layout::typed && is_string(tensor.dtype)),
        varints_(layout == Layout::typed && type_.varint_bytes_max > 0) {
    put_integer(static_cast<uint8_t>(TensorField::dtype), type_.number, header_);
    put_shape(static_cast<uint8_t>(TensorField::tensor_shape), tensor.shape, header_);
  }

  uint64_t bound() const {
    if (!is_string(tensor_.dtype)) {
      return with_payload(varints_ ? checked_product(count_, type_.varint_bytes_max) : tensor_.data.size());
    }
    const uint64_t each = length_bytes_max + (field_for_each_ ? 1 : 0);
    return with_payload(checked_sum(strings().size(), checked_product(count_, each)));
  }

  uint64_t size() const { return with_payload(payload_bytes()); }

  /// `most` is the bound or the size.
  void put(uint64_t most, Buffer& out) const {
    out.reserve(out.size() + most + varint_bytes_max);
    out.put(header_.bytes());
    if (count_ == 0) return;
    if (field_for_each_) return for_each_string(tensor_, [&](Bytes string) { put_sized(field_, string, out); });
    put_sized_header(field_, payload_bytes(), out);
    if (varints_) return for_each_integer(tensor_, [&](uint64_t value) { out.put_varint(value); });
    if (!is_string(tensor_.dtype)) return out.put(tensor_.data);
    for_each_string(tensor_, [&](Bytes string) { out.put_varint(string.size()); });
    out.put(strings());
  }

 private:
  Bytes strings() const { return tensor_.data.subspan(tensor_.shape.empty() ? 0 : count_ * sizeof(uint32_t)); }

  uint64_t payload_bytes() const {
    uint64_t total = 0;
    if (is_string(tensor_.dtype)) {
      for_each_string(tensor_, [&](Bytes string) { total += varint_bytes(string.size()) + string.size(); });
      return total + (field_for_each_ ? count_ : 0);
    }
    if (!varints_) return tensor_.data.size();
    for_each_integer(tensor_, [&](uint64_t value) { total += varint_bytes(value); });
    return total;
  }

  uint64_t with_payload(uint64_t size) const {
    return header_.size() + (field_for_each_ || count_ == 0 ? size : sized_field_bytes(field_, size));
  }

  const Tensor& tensor_;
  const Type& type_;
  uint64_t count_;
  uint64_t field_;
  bool field_for_each_;
  bool varints_;
  Buffer header_;
};

}  // namespace

uint64_t tensor_proto_bound(const Tensor& tensor, Layout layout) { return Encoding(tensor, layout).bound(); }

uint64_t tensor_proto_bytes(const Tensor& tensor, Layout layout) { return Encoding(tensor, layout).size(); }

void put_tensor_proto(const Tensor& tensor, Layout preferred, Buffer& out, uint64_t limit) {
  uint64_t smallest = ~uint64_t{0};
  for (const Layout layout : {preferred, preferred == Layout::typed ? Layout::content : Layout::typed}) {
    const Encoding encoding(tensor, layout);
    uint64_t most = encoding.bound();
    if (most > limit) most = encoding.size();
    if (most <= limit) return encoding.put(most, out);
    smallest = std::min(smallest, most);
  }
  check_message_bytes("a TensorProto", smallest, limit);
}

}  // namespace tensorstash::tf
