#include "codec/tensorflow/example.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codec/limits.h"
#include "codec/tensorflow/wire.h"

namespace tensorstash::tf {
namespace {

/// An Example, its features and each kind of list have just this field.
constexpr uint64_t only_field = 1;
constexpr uint64_t key_field = 1;
constexpr uint64_t value_field = 2;
/// The fields of a Feature.
constexpr uint64_t bytes_list = 1;
constexpr uint64_t float_list = 2;
constexpr uint64_t int64_list = 3;

/// Passing over a field would lose data, as it would with a SequenceExample's lists.
[[noreturn]] void fail_unknown(const WireField& field, const char* where) {
  fail(Code::data_loss, "the record is not a tf.train.Example: {} has a field {}", where, field.number);
}

template <typename Visit>
void for_each_item(Bytes message, const char* where, Visit visit) {
  for_each_field(message, [&](const WireField& field) {
    if (field.number != only_field) fail_unknown(field, where);
    visit(field);
  });
}

/// Visits each list of a map entry. There is one, unless messages were joined.
template <typename Visit>
void for_each_list(Bytes entry, Visit visit) {
  for_each_field(entry, [&](const WireField& field) {
    if (field.number == value_field) for_each_field(field.sized(), visit);
  });
}

void read_feature(Bytes entry, Value& out) {
  // As in protobuf, lists of one kind are joined, and one of another kind replaces them.
  uint64_t kind = 0;
  const uint8_t* first_list = nullptr;
  for_each_list(entry, [&](const WireField& list) {
    if (list.number > int64_list) fail_unknown(list, "a feature");
    if (std::exchange(kind, list.number) != list.number) first_list = list.sized().data();
  });
  const auto for_each_value = [&](auto visit) {
    for_each_list(entry, [&](const WireField& list) {
      if (list.payload.data() >= first_list) for_each_item(list.sized(), "a list", visit);
    });
  };

  Buffer& values = out.storage;
  values.clear();
  out.dtype = std::array{DType::none, DType::bytes, DType::float32, DType::int64}[kind];
  out.shape.clear();
  out.data = {};
  if (kind == bytes_list) {
    for_each_value([&](const WireField& field) { values.put_fixed(static_cast<uint32_t>(field.sized().size())); });
    out.shape.push_back(values.size() / sizeof(uint32_t));
    for_each_value([&](const WireField& field) { values.put(field.payload); });
    out.data = values.bytes();
  } else if (kind == float_list) {
    // One packed run needs no copy.
    for_each_value(
        [&](const WireField& field) { values.put(std::exchange(out.data, field.fixed_values(sizeof(float)))); });
    if (!values.empty()) {
      values.put(out.data);
      out.data = values.bytes();
    }
    out.shape.push_back(out.data.size() / sizeof(float));
  } else if (kind == int64_list) {
    for_each_value([&](const WireField& field) {
      const auto count = std::ranges::count_if(field.payload, [](uint8_t byte) { return byte < 0x80; });
      const uint64_t size = static_cast<uint64_t>(count) * sizeof(int64_t);
      check_element_bytes(values.size() + size);
      uint8_t* next = values.extend(size);
      field.for_each_varint([&](uint64_t value) { store(value, std::exchange(next, next + sizeof value)); });
    });
    out.shape.push_back(values.size() / sizeof(int64_t));
    out.data = values.bytes();
  }
}

void put_integers(const Feature& feature, Buffer& out) {
  const Tensor& tensor = feature.tensor;
  for (size_t at = 0; at < tensor.data.size(); at += item_bytes(tensor.dtype)) {
    const uint64_t value = load_integer(tensor.dtype, &tensor.data[at]);
    if (tensor.dtype == DType::uint64 && value > std::numeric_limits<int64_t>::max()) {
      fail(Code::invalid_argument, "field {} holds {}, which an Example's int64 cannot", quote(feature.key), value);
    }
    out.put_varint(value);
  }
}

void put_narrowed(const Feature& feature, Buffer& out) {
  for (ByteReader in(feature.tensor.data); !in.empty();) {
    const auto value = in.fixed<double>();
    const auto narrow = static_cast<float>(value);
    if (narrow != value && !std::isnan(value)) {
      fail(Code::invalid_argument, "field {} holds the float64 {}, which an Example's float32 would round; convert it",
           quote(feature.key), value);
    }
    out.put_fixed(narrow);
  }
}

/// Writes the list's message, and returns its kind; 0 for None.
uint64_t put_list(const Feature& feature, Buffer& out) {
  const Tensor& tensor = feature.tensor;
  if (tensor.dtype == DType::none) return 0;
  if (tensor.dtype == DType::bytes || tensor.dtype == DType::text) {
    for (const std::string_view string : strings_of(tensor)) put_sized(only_field, bytes_of(string), out);
    return bytes_list;
  }
  const bool integers = tensor.dtype >= DType::boolean && tensor.dtype <= DType::uint64;
  if (!integers && tensor.dtype != DType::float32 && tensor.dtype != DType::float64) {
    fail(Code::invalid_argument, "field {} is {}, and an Example holds only int64, float32 and strings",
         quote(feature.key), name_of(tensor.dtype));
  }
  Buffer converted;
  if (tensor.dtype != DType::float32) (integers ? put_integers : put_narrowed)(feature, converted);
  const Bytes packed = tensor.dtype == DType::float32 ? tensor.data : converted.bytes();
  if (!packed.empty()) put_sized(only_field, packed, out);
  return integers ? int64_list : float_list;
}

}  // namespace

void ExampleReader::gather_entries(Bytes message) {
  entries_.clear();
  for_each_item(message, "it", [&](const WireField& features) {
    for_each_item(features.sized(), "its map", [&](const WireField& pair) {
      if (entries_.size() == limits::nodes) fail(Code::out_of_range, "there are more than {} features", limits::nodes);
      Entry& entry = entries_.emplace_back(Entry{.message = pair.sized()});
      for_each_field(entry.message, [&](const WireField& field) {
        if (field.number > value_field) fail_unknown(field, "an entry of its map");
        if (field.number == key_field) entry.key = text_of(field.sized());
      });
    });
  });
  // Of two entries with one key, the later counts.
  std::ranges::sort(entries_, [](const Entry& a, const Entry& b) {
    const auto order = a.key <=> b.key;
    return std::is_neq(order) ? std::is_lt(order) : a.message.data() > b.message.data();
  });
  entries_.erase(std::ranges::unique(entries_, {}, &Entry::key).begin(), entries_.end());
}

void ExampleReader::read(Bytes message) {
  gather_entries(message);
  values_.resize(entries_.size());
  fields_.clear();
  schema_.clear();
  schema_.open(NodeKind::dict, entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!is_utf8(entries_[i].key)) fail(Code::data_loss, "the key {} is not UTF-8", quote(entries_[i].key));
    Value& value = values_[i];
    read_feature(entries_[i].message, value);
    schema_.key(entries_[i].key);
    schema_.leaf(value.dtype == DType::none ? Form::builtin : Form::array, value.dtype, value.shape.size());
    fields_.push_back(value.tensor());
  }
}

void put_example(std::span<const Feature> features, Buffer& out) {
  Buffer map;
  Buffer list;
  for (const Feature& feature : features) {
    list.clear();
    const uint64_t kind = put_list(feature, list);
    const uint64_t value_bytes = kind == 0 ? 0 : sized_field_bytes(kind, list.size());
    const uint64_t key_bytes = sized_field_bytes(key_field, feature.key.size());
    put_sized_header(only_field, key_bytes + sized_field_bytes(value_field, value_bytes), map);
    put_sized(key_field, bytes_of(feature.key), map);
    put_sized_header(value_field, value_bytes, map);
    if (kind != 0) put_sized(kind, list.bytes(), map);
  }
  check_message_bytes("an Example", sized_field_bytes(only_field, map.size()));
  put_sized(only_field, map.bytes(), out);
}

}  // namespace tensorstash::tf
