#pragma once

#include "client/formats/format.h"
#include "codec/tensorflow/saved_dataset.h"
#include "codec/tensorflow/types.h"

/// The functions of TensorFlow's four formats, as Format describes them.
namespace tensorstash::formats {

Fit fit_tfrecord(InputFile& file);
void read_tfrecord(InputFile& file, const Sink& sink);
void write_tfrecord(const Elements& elements, Output& output);

/// The file is the folder's snapshot.metadata.
Fit fit_tf_dataset(InputFile& file);
void read_tf_dataset(InputFile& file, const Sink& sink);
void write_tf_dataset(const Elements& elements, Output& output);
uint64_t tf_dataset_bytes(InputFile& file);
/// Reads one .snapshot file, and returns how many elements it held.
uint64_t read_tf_dataset_shard(const tf::Spec& spec, InputFile& file, const Sink& sink);

Fit fit_compressed_element(InputFile& file);
void read_compressed_element(InputFile& file, const Sink& sink);
void write_compressed_element(const Elements& elements, Output& output);

Fit fit_tensor_proto(InputFile& file);
void read_tensor_proto(InputFile& file, const Sink& sink);
void write_tensor_proto(const Elements& elements, Output& output);

// What they share.

/// Reads the records of a TFRecord file, whatever its compression.
class RecordReader {
 public:
  explicit RecordReader(InputFile& file);

  /// Reads and verifies the next `count` records, which last until the next call. Returns false at the end of the file.
  bool next(size_t count);
  /// One of those. Errors from here on name its offset.
  Bytes record(size_t position);

 private:
  Input in_;
  Bytes held_;
  /// Where each starts in `held_`, and where the last ends.
  std::vector<uint64_t> starts_;
};

void write_record(Bytes payload, OutputFile& file);

/// Runs `read` on the whole of a file that is one protobuf message.
void read_message(InputFile& file, const std::function<void(Bytes)>& read);

/// A lone string or variant comes back as itself, as TensorFlow gives it, and anything else as an array.
Form form_of_component(const tf::Value& value);

/// An element as TensorFlow would hold it.
class Flattened {
 public:
  /// Throws InvalidArgument, naming the field, for what TensorFlow has no type for.
  explicit Flattened(const Element& element);

  /// With this element's shapes. Integer keys are in decimal.
  const tf::Spec& spec() const { return spec_; }
  /// For each node of the spec, the node of the element's schema.
  uint32_t source_of(size_t position) const { return sources_[position]; }
  /// For each leaf of the spec that is not None.
  const std::vector<Tensor>& components() const { return components_; }

 private:
  void add(const Element& element, uint32_t node);
  void add_leaf(const Element& element, uint32_t node);

  tf::Spec spec_;
  std::vector<uint32_t> sources_;
  std::vector<Tensor> components_;
  std::vector<Buffer> converted_;
};

}  // namespace tensorstash::formats
