#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/schema.h"

/// The two small files of a folder that tf.data.Dataset.save writes.
namespace tensorstash::tf {

/// A container or a leaf of dataset_spec.pb.
struct SpecNode {
  NodeKind kind = NodeKind::leaf;
  /// Its name in a dict or a named tuple.
  std::optional<std::string> key;
  std::string type_name;
  uint32_t children = 0;
  /// A sparse or ragged tensor is a variant. `none` is None, which has no component.
  DType dtype = DType::none;
  /// Unset for an unknown rank. A dimension may be `unknown_size`.
  std::optional<std::vector<uint64_t>> shape;

  bool is_component() const { return dtype != DType::none; }
};

/// Depth first, in the order of the components: a dict's keys are sorted.
using Spec = std::vector<SpecNode>;

Spec read_spec(Bytes message);
/// Writes lists as tuples, since tf.data takes a list for one tensor.
void put_spec(const Spec& spec, Buffer& out);

/// snapshot.metadata.
struct Snapshot {
  /// The folder that holds the shards. Only digits.
  std::string run_id;
  uint64_t created_microseconds = 0;
  std::vector<DType> dtypes;
  /// Unset if the saver did not know it.
  std::optional<uint64_t> elements;
};

/// Throws Incomplete if the save never finished.
Snapshot read_snapshot(Bytes message);
void put_snapshot(const Snapshot& snapshot, Buffer& out);

}  // namespace tensorstash::tf
