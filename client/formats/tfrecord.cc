#include <snappy.h>

#include "client/formats/tensorflow.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/tensorflow/example.h"
#include "codec/tensorflow/record.h"

namespace tensorstash::formats {
namespace {

constexpr size_t checksum_bytes = sizeof(uint32_t);
/// The records of one element: its values, and room for what describes them.
constexpr uint64_t held_bytes_max = limits::element_bytes + 64 * limits::MiB;

/// The first bytes of any large file pass for a block's size, and gigabytes would be read to find out that they are
/// not.
bool starts_snappy_block(Bytes start, uint64_t file_bytes) try {
  ByteReader in(start);
  const uint64_t stored_bytes = __builtin_bswap32(in.fixed<uint32_t>());
  if (stored_bytes > file_bytes) return false;
  const uint64_t declared_bytes = in.varint(limits::element_bytes, "a snappy block's size");
  return stored_bytes <= snappy::MaxCompressedLength(declared_bytes);
} catch (const Error&) {
  return false;
}

/// No file says how it is compressed, but a plain one starts with a checksum, and gzip and zlib with a signature.
Compression compression_of(InputFile& file) {
  const std::string start = first_bytes(file, tf::record_header_bytes);
  const Bytes bytes = bytes_of(start);
  if (bytes.size() < 2 || tf::is_record_header(bytes)) return Compression::none;
  if (gzip_or_none(file) == Compression::gzip) return Compression::gzip;
  // Otherwise a plain file's length, with its header damaged, would pass for one of these.
  const bool small_number = bytes.size() >= sizeof(uint64_t) && load<uint32_t>(&bytes[4]) == 0;
  if (small_number) return Compression::none;
  if ((bytes[0] & 0x8f) == 8 && (bytes[0] << 8 | bytes[1]) % 31 == 0) return Compression::zlib;
  return starts_snappy_block(bytes, file.size()) ? Compression::snappy : Compression::none;
}

void check_fits_example(const Element& element, const Flattened& flat) {
  const Schema& schema = *element.schema;
  if (!has_keys(flat.spec()[0].kind)) {
    fail(Code::invalid_argument, "an Example is a dict, and {} has no name; tf-dataset holds any structure",
         describe_field(schema, schema.fields().empty() ? 0 : schema.fields()[0].node));
  }
  for (size_t i = 1; i < flat.spec().size(); ++i) {
    const tf::SpecNode& part = flat.spec()[i];
    const Node& node = schema.nodes()[flat.source_of(i)];
    if (node.key.integer || !is_utf8(node.key.text)) {
      fail(Code::invalid_argument, "the key of {} is not text, as an Example's must be",
           describe_field(schema, flat.source_of(i)));
    }
    if (part.kind != NodeKind::leaf) {
      const uint32_t inner =
          node.first_field < node.end_field ? schema.fields()[node.first_field].node : flat.source_of(i);
      fail(Code::invalid_argument, "{} is nested, and an Example is flat; tf-dataset holds any structure",
           describe_field(schema, inner));
    }
    if (part.shape && part.shape->size() > 1) {
      fail(Code::invalid_argument, "{} has the shape {}, and an Example holds only lists; tf-dataset keeps shapes",
           describe_field(schema, flat.source_of(i)), describe(*part.shape));
    }
  }
}

}  // namespace

RecordReader::RecordReader(InputFile& file) : in_(file, compression_of(file)) {}

bool RecordReader::next(size_t count) {
  in_.take(held_.size());
  held_ = {};
  in_.mark();
  if (in_.at_end()) return false;
  starts_.assign(1, 0);
  while (starts_.size() <= count) {
    const uint64_t start = starts_.back();
    const auto look = [&](uint64_t size) {
      held_ = in_.peek(start + size);
      if (held_.size() < start + size) {
        fail(Code::data_loss, "the file is cut short: a record needs {} bytes where {} are left", size,
             held_.size() - start);
      }
      return held_.subspan(start);
    };
    in_.mark(start);
    const Bytes header = look(tf::record_header_bytes);
    if (!tf::is_record_header(header)) fail(Code::data_loss, "a record's length fails its checksum");
    const auto length = load<uint64_t>(header.data());
    check_element_bytes(length);
    if (start + length > held_bytes_max) check_element_bytes(start + length);
    const Bytes rest = look(tf::record_header_bytes + length + checksum_bytes).subspan(tf::record_header_bytes);
    if (tf::record_checksum(rest.first(length)) != load<uint32_t>(rest.data() + length)) {
      fail(Code::data_loss, "a record of {} bytes fails its checksum", length);
    }
    starts_.push_back(held_.size());
  }
  return true;
}

Bytes RecordReader::record(size_t position) {
  in_.mark(starts_[position]);
  return held_.first(starts_[position + 1] - checksum_bytes).subspan(starts_[position] + tf::record_header_bytes);
}

void write_record(Bytes payload, OutputFile& file) {
  std::array<uint8_t, checksum_bytes> checksum{};
  store(tf::record_checksum(payload), checksum.data());
  file.write(tf::record_header(payload.size()));
  file.write(payload);
  file.write(checksum);
}

Fit fit_tfrecord(InputFile& file) {
  const Compression compression = compression_of(file);
  if (tf::is_record_header(bytes_of(first_bytes(file, tf::record_header_bytes, compression)))) return Fit::certain;
  return compression != Compression::none && Input(file, compression).at_end() ? Fit::possible : Fit::no;
}

void read_tfrecord(InputFile& file, const Sink& sink) {
  tf::ExampleReader example;
  for (RecordReader records(file); records.next(1);) {
    example.read(records.record(0));
    sink(example.schema(), example.fields());
  }
}

void write_tfrecord(const Elements& elements, Output& output) {
  OutputFile file = output.file(compression_for_name(output.target().native()));
  std::vector<tf::Feature> features;
  Buffer record;
  elements.for_each([&](const Element& element) {
    const Flattened flat(element);
    check_fits_example(element, flat);
    features.clear();
    auto component = flat.components().begin();
    for (const tf::SpecNode& part : std::span(flat.spec()).subspan(1)) {
      features.push_back({part.key.value(), part.is_component() ? *component++ : Tensor()});
    }
    record.clear();
    tf::put_example(features, record);
    write_record(record.bytes(), file);
  });
  file.finish();
}

}  // namespace tensorstash::formats
