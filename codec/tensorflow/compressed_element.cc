#include "codec/tensorflow/compressed_element.h"

#include <algorithm>

#include "codec/compressor.h"
#include "codec/limits.h"
#include "codec/tensorflow/tensor_proto.h"

namespace tensorstash::tf {
namespace {

// The fields of a CompressedElement, and of each component's metadata.
constexpr uint64_t data_field = 1;
constexpr uint64_t metadata_field = 2;
constexpr uint64_t version_field = 3;
constexpr uint64_t dtype_field = 1;
constexpr uint64_t shape_field = 2;
constexpr uint64_t legacy_size_field = 3;
constexpr uint64_t sizes_field = 4;

struct Metadata {
  Bytes message;
  std::optional<uint64_t> legacy_size;
  /// How many sizes it has in the current layout.
  uint64_t sizes = 0;
  /// Its share of the payload.
  uint64_t bytes = 0;
  /// Whether that is a TensorProto.
  bool embedded = false;
  /// What an array of strings needs in front of that, for their lengths.
  uint64_t lengths_bytes = 0;
};

Metadata read_metadata(Bytes message, Value& value) {
  Metadata metadata{.message = message};
  uint64_t number = 0;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == dtype_field) number = field.integer();
    if (field.number == shape_field) read_shape(field.sized(), value.shape);
    if (field.number == legacy_size_field) metadata.legacy_size = field.integer();
    if (field.number != sizes_field) return;
    field.for_each_varint([&](uint64_t size) {
      ++metadata.sizes;
      metadata.bytes = checked_sum(metadata.bytes, size);
    });
  });
  value.dtype = type_numbered(number).dtype;
  return metadata;
}

void check_sizes(size_t position, const Value& value, bool legacy, Metadata& metadata) {
  const auto mismatch = [&](std::string_view what, uint64_t declared, uint64_t needed) {
    fail(Code::data_loss, "component {} declares {} {}, but {}{} takes {}", position, declared, what,
         name_of(value.dtype), describe(value.shape), needed);
  };
  if (legacy && metadata.sizes > 0) fail(Code::data_loss, "the components' sizes are in both layouts at once");
  if (legacy) metadata.bytes = metadata.legacy_size.value_or(0);
  const uint64_t needed = fixed_bytes(value.dtype, value.shape);
  metadata.embedded = value.dtype == DType::variant || (legacy && value.dtype == DType::bytes);
  if (value.dtype == DType::bytes && !legacy) {
    const uint64_t count = checked_size(value.shape, 1);
    if (metadata.sizes != count) mismatch("sizes", metadata.sizes, count);
    metadata.lengths_bytes = needed;
    return;
  }
  if (metadata.sizes > 1) mismatch("sizes", metadata.sizes, 1);
  if (!metadata.embedded && metadata.bytes != needed) mismatch("bytes", metadata.bytes, needed);
}

void store_lengths(const Metadata& metadata, uint8_t* to) {
  for_each_field(metadata.message, [&](const WireField& field) {
    if (field.number != sizes_field) return;
    field.for_each_varint(
        [&](uint64_t size) { store(static_cast<uint32_t>(size), std::exchange(to, to + sizeof(uint32_t))); });
  });
}

/// Decompresses each component straight into its place.
void read_payload(Bytes block, std::span<const Metadata> all, Components& out) {
  uint64_t declared = 0;
  uint64_t total = 0;
  for (const Metadata& metadata : all) {
    declared = checked_sum(declared, metadata.bytes);
    total = checked_sum(total, checked_sum(metadata.bytes, metadata.lengths_bytes));
  }
  if (const uint64_t held = snappy_block_bytes(block); held != declared) {
    fail(Code::data_loss, "the components declare {} bytes, but the payload holds {}", declared, held);
  }
  check_element_bytes(total);
  uint8_t* next = out.payload.extend(total);
  std::vector<MutableBytes> pieces = {{next, 0}};
  for (size_t i = 0; i < all.size(); ++i) {
    out.values[i].data = {next, all[i].lengths_bytes + all[i].bytes};
    if (all[i].lengths_bytes > 0) {
      store_lengths(all[i], next);
      pieces.emplace_back(next + all[i].lengths_bytes, 0);
    }
    pieces.back() = {pieces.back().data(), pieces.back().size() + all[i].bytes};
    next += out.values[i].data.size();
  }
  decompress(Codec::snappy, block, pieces);
}

void read_embedded(size_t position, Value& value) {
  if (value.data.empty() && checked_size(value.shape, 1) == 0) return;
  Value embedded;
  read_tensor_proto(value.data, Repeats::refused, embedded);
  if (embedded.dtype != value.dtype || embedded.shape != value.shape) {
    fail(Code::data_loss, "component {} is declared as {}{}, but holds {}{}", position, name_of(value.dtype),
         describe(value.shape), name_of(embedded.dtype), describe(embedded.shape));
  }
  value = std::move(embedded);
}

/// Returns the component's share of the payload, which for a variant lies in `embedded`.
Bytes put_metadata(const Tensor& component, Buffer& embedded, Buffer& out) {
  Bytes share = component.data;
  Buffer sizes;
  if (component.dtype == DType::variant) {
    put_tensor_proto(component, Layout::content, embedded);
    share = embedded.bytes();
  }
  if (component.dtype != DType::variant && is_string(component.dtype) && !component.shape.empty()) {
    ByteReader contents(component.data);
    ByteReader lengths(contents.take(fixed_bytes(component.dtype, component.shape)));
    while (!lengths.empty()) sizes.put_varint(lengths.fixed<uint32_t>());
    share = contents.rest();
  } else {
    sizes.put_varint(share.size());
  }
  Buffer metadata;
  put_integer(dtype_field, find_type(component.dtype)->number, metadata);
  put_shape(shape_field, component.shape, metadata);
  if (!sizes.empty()) put_sized(sizes_field, sizes.bytes(), metadata);
  put_sized(metadata_field, metadata.bytes(), out);
  return share;
}

}  // namespace

uint64_t snappy_block_bytes(Bytes block) {
  const uint64_t size = ByteReader(block).varint(limits::element_bytes, "a snappy block's size");
  // The densest code is three bytes that repeat 64.
  if (size / 64 > block.size() / 3) fail(Code::data_loss, "{} bytes of snappy cannot hold {}", block.size(), size);
  return size;
}

Components read_compressed_element(Bytes message) {
  Components out;
  std::vector<Metadata> all;
  Bytes block;
  for_each_field(message, [&](const WireField& field) {
    if (field.number == data_field) block = field.sized();
    if (field.number == version_field && field.integer() != 0) {
      fail(Code::unimplemented, "version {} of CompressedElement is not supported", field.integer());
    }
    if (field.number != metadata_field) return;
    if (all.size() == limits::nodes) fail(Code::out_of_range, "there are more than {} components", limits::nodes);
    all.push_back(read_metadata(field.sized(), out.values.emplace_back()));
  });
  const bool legacy = std::ranges::any_of(all, [](const Metadata& each) { return each.legacy_size.has_value(); });
  for (size_t i = 0; i < all.size(); ++i) check_sizes(i, out.values[i], legacy, all[i]);
  read_payload(block, all, out);
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].embedded) read_embedded(i, out.values[i]);
    check_values(out.values[i].dtype, out.values[i].data);
  }
  return out;
}

void put_compressed_element(std::span<const Tensor> components, Buffer& out) {
  std::vector<Buffer> embedded(components.size());
  std::vector<Bytes> pieces;
  Buffer metadata;
  uint64_t total = 0;
  for (size_t i = 0; i < components.size(); ++i) {
    pieces.push_back(put_metadata(components[i], embedded[i], metadata));
    total = checked_sum(total, pieces.back().size());
  }
  check_element_bytes(total);
  Buffer block;
  compress(Codec::snappy, pieces, block);
  const uint64_t size = sized_field_bytes(data_field, block.size()) + metadata.size();
  check_message_bytes("a CompressedElement", size);
  out.reserve(out.size() + size + varint_bytes_max);
  put_sized(data_field, block.bytes(), out);
  out.put(metadata.bytes());
}

}  // namespace tensorstash::tf
