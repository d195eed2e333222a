#pragma once

#include <string_view>
#include <vector>

#include "codec/schema.h"
#include "codec/tensorflow/types.h"

namespace tensorstash::tf {

/// Turns each tf.train.Example into a dict of 1-D arrays, with its keys sorted. A feature with no kind is None.
class ExampleReader {
 public:
  /// The results last until the next call, and as long as `message`.
  void read(Bytes message);
  Bytes schema() const { return schema_.serialized(); }
  std::span<const Tensor> fields() const { return fields_; }

 private:
  struct Entry {
    std::string_view key;
    Bytes message;
  };
  void gather_entries(Bytes message);

  std::vector<Entry> entries_;
  std::vector<Value> values_;
  std::vector<Tensor> fields_;
  SchemaBuilder schema_;
};

struct Feature {
  std::string_view key;
  /// Of any shape: an Example keeps only the values.
  Tensor tensor;
};

/// Appends an Example. Throws InvalidArgument, naming the feature, unless each value is exactly a string, a float32 or
/// an int64.
void put_example(std::span<const Feature> features, Buffer& out);

}  // namespace tensorstash::tf
