#include "client/formats/format.h"
#include "client/formats/numpy.h"
#include "client/formats/safetensors.h"
#include "client/formats/tensorflow.h"
#include "client/formats/webdataset.h"

namespace tensorstash::formats {

std::span<const Format> all_formats() {
  static const std::vector<Format> formats = {
      {"tfrecord", {".tfrecord", ".tfrecords", ".tfrec"}, fit_tfrecord, read_tfrecord, write_tfrecord},
      {"tf-dataset", {}, fit_tf_dataset, read_tf_dataset, write_tf_dataset, tf_dataset_bytes},
      {"compressed-element", {}, fit_compressed_element, read_compressed_element, write_compressed_element},
      {"tensor-proto", {}, fit_tensor_proto, read_tensor_proto, write_tensor_proto},
      npy_format(),
      npz_format(),
      safetensors_format(),
      webdataset_format(),
  };
  return formats;
}

}  // namespace tensorstash::formats
