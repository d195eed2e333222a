// Two targets for TensorFlow's formats, each driving the importers on memory.
#include "client/formats/tensorflow.h"

#include "codec/tensorflow/compressed_element.h"
#include "codec/tensorflow/example.h"
#include "codec/tensorflow/record.h"
#include "codec/tensorflow/tensor_proto.h"
#include "tests/fuzz/targets/targets.h"

namespace tensorstash::fuzz {
namespace {

using formats::Compression;

/// A few bytes may rightly stand for gigabytes, which would only slow the search.
constexpr uint64_t repeated_values_max = 2'000;

/// Bad input may be refused in any of these ways.
template <typename Action>
bool accepted(Action action) try {
  action();
  return true;
} catch (const Error& error) {
  require(error.code() != Code::unavailable && error.code() != Code::resource_exhausted, error.what());
  return false;
}

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape) && text_of(a.data) == text_of(b.data);
}

/// What an importer gives must be what a writer takes, and must survive being written and read again.
void check_element(Bytes serialized, std::span<const Tensor> fields) {
  const Schema schema(serialized);
  require(schema.fields().size() == fields.size(), "the schema has other fields");
  std::vector<uint64_t> extents;
  std::vector<Tensor> components;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Field& field = schema.fields()[i];
    require(field.dtype == fields[i].dtype && field.rank == fields[i].shape.size(), "a field is not its schema's");
    extents.insert(extents.end(), fields[i].shape.begin(), fields[i].shape.end());
    extents.push_back(fields[i].data.size());
    if (field.dtype != DType::none) components.push_back(fields[i]);
  }
  require(accepted([&] {
            schema.check_extents(extents.data(), Code::data_loss);
            Buffer message;
            tf::put_compressed_element(components, message);
            const tf::Components again = tf::read_compressed_element(message.bytes());
            require(std::ranges::equal(again.values, components, same, &tf::Value::tensor), "an element changed");
          }),
          "an imported element is malformed");
}

bool repeats_too_much(Bytes message) {
  std::vector<uint64_t> shape;
  uint64_t count = 0;
  accepted([&] {
    tf::for_each_field(message, [&](const tf::WireField& field) {
      if (field.number == static_cast<uint8_t>(tf::TensorField::tensor_shape)) tf::read_shape(field.sized(), shape);
    });
    count = checked_size(shape, 1);
  });
  return count <= 0xffff'ffff && count * std::max<uint64_t>(message.size() / 100, 1) > repeated_values_max;
}

void check_encodings(Bytes schema, std::span<const Tensor> fields) {
  check_element(schema, fields);
  for (const tf::Layout layout : {tf::Layout::content, tf::Layout::typed}) {
    Buffer message;
    tf::put_tensor_proto(fields[0], layout, message);
    require(message.size() == tf::tensor_proto_bytes(fields[0], layout), "the exact size is wrong");
    require(message.size() <= tf::tensor_proto_bound(fields[0], layout), "the bound is too low");
    tf::Value again;
    require(accepted([&] { tf::read_tensor_proto(message.bytes(), tf::Repeats::refused, again); }), "it is unreadable");
    // The typed layout drops the spare bits of a byte.
    require(same(again.tensor(), fields[0]) || again.dtype == DType::int4 || again.dtype == DType::uint4, "it changed");
  }
}

/// Input: a TensorProto or a CompressedElement. It is tried as both.
bool run_tensors(Bytes input) {
  formats::InputFile file("input.pb", input);
  accepted([&] { formats::fit_tensor_proto(file); });
  accepted([&] { formats::fit_compressed_element(file); });
  const bool tensor = !repeats_too_much(input) && accepted([&] { formats::read_tensor_proto(file, check_encodings); });
  return accepted([&] { formats::read_compressed_element(file, check_element); }) || tensor;
}

void put_record(Bytes payload, Buffer& out) {
  out.put(tf::record_header(payload.size()));
  out.put(payload);
  out.put_fixed(tf::record_checksum(payload));
}

enum class Mode : uint8_t { file, examples, dataset };

/// Input: a Mode. Then a whole file; or Examples; or a snapshot.metadata, a spec and TensorProtos. Those messages each
/// follow their length, and are given sound checksums here.
bool run_tfrecords(Bytes input) {
  return accepted([&] {
    ByteReader in(input);
    const auto mode = static_cast<Mode>(in.fixed<uint8_t>() % 3);
    tf::Spec spec;
    if (mode == Mode::dataset) {
      tf::read_snapshot(in.sized());
      spec = tf::read_spec(in.sized());
    }
    Buffer framed;
    while (mode != Mode::file && !in.empty()) put_record(in.sized(), framed);
    formats::InputFile file("input", mode == Mode::file ? in.rest() : framed.bytes());
    accepted([&] { formats::fit_tfrecord(file); });
    if (mode != Mode::dataset) return formats::read_tfrecord(file, check_element);
    formats::read_tf_dataset_shard(spec, file, check_element);
  });
}

std::string string_of(const Buffer& buffer) { return std::string(text_of(buffer.bytes())); }

struct Samples {
  Samples() { put_strings(std::array<std::string_view, 2>{"", "some text, some text"}, strings); }
  Tensor of(DType dtype) const {
    return {dtype, shape, is_string(dtype) ? strings.bytes() : Bytes(numbers).first(2 * item_bytes(dtype))};
  }
  std::array<uint64_t, 1> shape = {2};
  std::array<uint8_t, 32> numbers = {1, 0, 0xff, 0x80, 7, 0, 0, 0xc0};
  Buffer strings;
};

std::vector<std::string> tensor_seeds() {
  const Samples samples;
  std::vector<std::string> seeds;
  for (size_t number = 0; number < dtype_traits.size(); ++number) {
    const tf::Type* const type = tf::find_type(static_cast<DType>(number));
    if (type == nullptr) continue;
    std::array<Buffer, 3> messages;
    tf::put_tensor_proto(samples.of(type->dtype), tf::Layout::content, messages[0]);
    tf::put_tensor_proto(samples.of(type->dtype), tf::Layout::typed, messages[1]);
    tf::put_compressed_element(std::array{samples.of(type->dtype), samples.of(DType::bytes)}, messages[2]);
    for (const Buffer& message : messages) seeds.push_back(string_of(message));
  }
  // The string "a", in the legacy layout.
  seeds.emplace_back("\x0a\x0a\x08\x1c\x08\x07\x12\x00\x22\x02\x01\x61\x12\x06\x08\x07\x12\x00\x18\x08", 20);
  return seeds;
}

std::vector<std::string> tfrecord_seeds() {
  const Samples samples;
  Buffer example;
  tf::put_example(std::to_array<tf::Feature>({{"text", samples.of(DType::bytes)},
                                              {"floats", samples.of(DType::float32)},
                                              {"integers", samples.of(DType::int64)},
                                              {"none", {}}}),
                  example);
  Buffer examples;
  Buffer framed;
  examples.put_fixed(Mode::examples);
  for (int i = 0; i < 2; ++i) {
    examples.put_sized(example.bytes());
    put_record(example.bytes(), framed);
  }
  std::vector<std::string> seeds = {string_of(examples), '\0' + string_of(framed)};
  for (const Compression compression : {Compression::gzip, Compression::zlib, Compression::snappy}) {
    Buffer file;
    file.put_fixed(Mode::file);
    formats::make_compressor(compression)->write(framed.bytes(), true, file);
    seeds.push_back(string_of(file));
  }

  const tf::Spec spec = {{.kind = NodeKind::dict, .children = 2},
                         {.kind = NodeKind::named_tuple, .key = "a", .type_name = "Pair", .children = 2},
                         {.key = "x", .dtype = DType::int32, .shape = std::vector{tf::unknown_size}},
                         {.key = "y"},
                         {.kind = NodeKind::tuple, .key = "b", .children = 1},
                         {.dtype = DType::bytes}};
  std::array<Buffer, 4> messages;
  tf::put_snapshot({"1", 2, {DType::int32, DType::bytes}, 1}, messages[0]);
  tf::put_spec(spec, messages[1]);
  tf::put_tensor_proto(samples.of(DType::int32), tf::Layout::content, messages[2]);
  tf::put_tensor_proto(samples.of(DType::bytes), tf::Layout::content, messages[3]);
  Buffer dataset;
  dataset.put_fixed(Mode::dataset);
  for (const Buffer& message : messages) dataset.put_sized(message.bytes());
  seeds.push_back(string_of(dataset));
  return seeds;
}

}  // namespace

const Target tensors = {"tensors", run_tensors, tensor_seeds};
const Target tfrecords = {"tfrecords", run_tfrecords, tfrecord_seeds};

}  // namespace tensorstash::fuzz
