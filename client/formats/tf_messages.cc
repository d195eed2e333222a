// The formats in which one file is one protobuf message, and one element.
#include "client/formats/tensorflow.h"
#include "codec/tensorflow/compressed_element.h"
#include "codec/tensorflow/tensor_proto.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

// The tags that the two messages start with.
constexpr uint64_t dtype_tag = 0x08;
constexpr uint64_t data_tag = 0x0a;
/// Of the field that comes next in both.
constexpr uint64_t second_tag = 0x12;

/// Leaves the mark on the first field that is malformed, or at the start if none is.
void mark_bad_field(InputFile& file, Bytes message) try {
  for (ByteReader in(message); !in.empty(); tf::read_field(in)) file.mark(message.size() - in.remaining());
  file.mark(0);
} catch (const Error& error) {
  fail(Code::data_loss, "the file is cut short or damaged: {}", error.what());
}

/// A lone element goes to a file, if the name has an extension. Otherwise each goes to a file in a folder.
void write_messages(const Elements& elements, Output& output, void (*encode)(const Element&, Buffer&)) {
  const bool one_file = elements.size == 1 && output.target().has_extension();
  if (!one_file) output.make_folder();
  uint64_t index = 0;
  Buffer message;
  elements.for_each([&](const Element& element) {
    message.clear();
    encode(element, message);
    OutputFile file = one_file ? output.file() : output.file_in_folder(fmt::format("{:08}.pb", index++));
    file.write(message.bytes());
    file.finish();
  });
}

void encode_compressed_element(const Element& element, Buffer& out) {
  for (const Field& field : element.schema->fields()) {
    if (field.dtype == DType::none) {
      fail(Code::invalid_argument, "{} is None, and a CompressedElement holds only tensors",
           describe_field(*element.schema, field.node));
    }
  }
  tf::put_compressed_element(Flattened(element).components(), out);
}

void encode_tensor_proto(const Element& element, Buffer& out) {
  const Flattened flat(element);
  if (!flat.spec()[0].is_component()) {
    const Schema& schema = *element.schema;
    fail(Code::invalid_argument, "a TensorProto is one bare array, and cannot hold {}{}",
         describe_field(schema, schema.fields().empty() ? 0 : schema.fields()[0].node),
         flat.spec().size() == 1 ? ", which has none" : "; compressed-element and tf-dataset hold several");
  }
  // tf.make_ndarray reads strings only in the typed layout.
  const Tensor& tensor = flat.components()[0];
  tf::put_tensor_proto(tensor, tensor.dtype == DType::bytes ? tf::Layout::typed : tf::Layout::content, out);
}

}  // namespace

void read_message(InputFile& file, const std::function<void(Bytes)>& read) {
  file.mark(0);
  tf::check_message_bytes("a file", file.size());
  Buffer storage;
  const Bytes message = file.read_whole(storage);
  try {
    read(message);
  } catch (const Error&) {
    mark_bad_field(file, message);
    throw;
  }
}

Fit fit_compressed_element(InputFile& file) {
  const std::string start = first_bytes(file, 1 + varint_bytes_max);
  ByteReader in(bytes_of(start));
  if (in.varint() != data_tag) return Fit::no;
  const uint64_t size = in.varint(tf::message_bytes_max, "a size");
  const uint64_t end = start.size() - in.remaining() + size;
  if (end >= file.size())
    return size == 1 || lower_case(file.path().extension().native()) == ".pb" ? Fit::possible : Fit::no;
  uint8_t next = 0;
  file.read_at(end, {&next, 1});
  return next == second_tag ? Fit::possible : Fit::no;
}

void read_compressed_element(InputFile& file, const Sink& sink) {
  read_message(file, [&](Bytes message) {
    const tf::Components components = tf::read_compressed_element(message);
    SchemaBuilder schema;
    std::vector<Tensor> fields;
    schema.open(NodeKind::tuple, components.values.size());
    for (const tf::Value& value : components.values) {
      schema.leaf(form_of_component(value), value.dtype, value.shape.size());
      fields.push_back(value.tensor());
    }
    sink(schema.serialized(), fields);
  });
}

void write_compressed_element(const Elements& elements, Output& output) {
  write_messages(elements, output, encode_compressed_element);
}

Fit fit_tensor_proto(InputFile& file) {
  const std::string start = first_bytes(file, 4);
  ByteReader in(bytes_of(start));
  if (in.varint() != dtype_tag || in.varint() == 0) return Fit::no;
  // A scalar's shape may be left out, and then its value comes next.
  const uint64_t next_field = in.varint() >> 3;
  return next_field >= second_tag >> 3 && next_field <= static_cast<uint8_t>(tf::TensorField::float8_val)
             ? Fit::possible
             : Fit::no;
}

void read_tensor_proto(InputFile& file, const Sink& sink) {
  read_message(file, [&](Bytes message) {
    tf::Value value;
    tf::read_tensor_proto(message, tf::Repeats::allowed, value);
    SchemaBuilder schema;
    schema.leaf(Form::array, value.dtype, value.shape.size());
    sink(schema.serialized(), std::array{value.tensor()});
  });
}

void write_tensor_proto(const Elements& elements, Output& output) {
  write_messages(elements, output, encode_tensor_proto);
}

}  // namespace tensorstash::formats
