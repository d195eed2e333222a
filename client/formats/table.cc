#include "client/formats/format.h"
#include "client/formats/tensorflow.h"

namespace tensorstash::formats {

std::span<const Format> all_formats() {
  static const std::vector<Format> formats = {
      {"tfrecord", {".tfrecord", ".tfrecords", ".tfrec"}, fit_tfrecord, read_tfrecord, write_tfrecord},
      {"tf-dataset", {}, fit_tf_dataset, read_tf_dataset, write_tf_dataset, tf_dataset_bytes},
      {"compressed-element", {}, fit_compressed_element, read_compressed_element, write_compressed_element},
      {"tensor-proto", {}, fit_tensor_proto, read_tensor_proto, write_tensor_proto},
      // One line for each format.
  };
  return formats;
}

}  // namespace tensorstash::formats
