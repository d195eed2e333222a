#include <algorithm>
#include <chrono>

#include "client/formats/paths.h"
#include "client/formats/tensorflow.h"
#include "codec/tensorflow/tensor_proto.h"

namespace tensorstash::formats {
namespace {

constexpr std::string_view spec_name = "dataset_spec.pb";

tf::Snapshot snapshot_in(InputFile& file) {
  if (file.path().filename() != saved_dataset_marker) {
    fail(Code::invalid_argument, "a tf-dataset is a folder that holds a {}", saved_dataset_marker);
  }
  tf::Snapshot snapshot;
  read_message(file, [&](Bytes message) { snapshot = tf::read_snapshot(message); });
  return snapshot;
}

std::vector<Path> shard_files(const Path& folder, const tf::Snapshot& snapshot) {
  std::vector<Path> files;
  if (std::error_code ignored; snapshot.elements == 0 && !exists(folder / snapshot.run_id, ignored)) return files;
  for (const Path& shard : entries_of(folder / snapshot.run_id)) {
    if (shard.extension() != ".shard") continue;
    for (const Path& file : entries_of(shard)) {
      if (file.extension() == ".snapshot") files.push_back(file);
    }
  }
  return files;
}

std::vector<DType> dtypes_of(const tf::Spec& spec) {
  std::vector<DType> dtypes;
  for (const tf::SpecNode& node : spec) {
    if (node.is_component()) dtypes.push_back(node.dtype);
  }
  return dtypes;
}

void check_against_spec(const tf::SpecNode& node, size_t position, const tf::Value& value) {
  const auto agrees = [](uint64_t given, uint64_t size) { return given == size || given == tf::unknown_size; };
  if (value.dtype != node.dtype || (node.shape && !std::ranges::equal(*node.shape, value.shape, agrees))) {
    fail(Code::data_loss, "component {} is {}{}, which is not what {} says", position, name_of(value.dtype),
         describe(value.shape), spec_name);
  }
}

void check_keys(const Element& element, const Flattened& flat) {
  for (size_t i = 0; i < flat.spec().size(); ++i) {
    const Key& key = element.schema->nodes()[flat.source_of(i)].key;
    if (flat.spec()[i].key && (key.integer || !is_utf8(key.text))) {
      fail(Code::invalid_argument, "the key of {} is not text, as those of a tf-dataset must be",
           describe_field(*element.schema, flat.source_of(i)));
    }
  }
}

/// Opens up whatever in the shapes of `spec` this element disagrees with.
void widen(tf::Spec& spec, const Element& element, const Flattened& flat) {
  for (size_t i = 0; i < spec.size(); ++i) {
    tf::SpecNode& all = spec[i];
    const tf::SpecNode& one = flat.spec()[i];
    if (all.kind != one.kind || all.key != one.key || all.children != one.children || all.dtype != one.dtype) {
      fail(Code::invalid_argument,
           "{} has other keys or another type than in the first element, and a tf-dataset has "
           "one structure throughout",
           describe_field(*element.schema, flat.source_of(i)));
    }
    if (!all.shape || !one.shape || all.shape->size() != one.shape->size()) {
      all.shape.reset();
      continue;
    }
    for (size_t axis = 0; axis < all.shape->size(); ++axis) {
      if ((*all.shape)[axis] != (*one.shape)[axis]) (*all.shape)[axis] = tf::unknown_size;
    }
  }
}

void write_whole(Output& output, std::string_view name, const Buffer& content) {
  OutputFile file = output.file_in_folder(name);
  file.write(content.bytes());
  file.finish();
}

}  // namespace

Fit fit_tf_dataset(InputFile& file) { return file.path().filename() == saved_dataset_marker ? Fit::certain : Fit::no; }

uint64_t tf_dataset_bytes(InputFile& file) {
  uint64_t total = file.size();
  for (const Path& shard : shard_files(file.path().parent_path(), snapshot_in(file))) total += InputFile(shard).size();
  return total;
}

uint64_t read_tf_dataset_shard(const tf::Spec& spec, InputFile& file, const Sink& sink) {
  std::vector<tf::Value> values(dtypes_of(spec).size());
  if (values.empty()) fail(Code::unimplemented, "the dataset's elements have no tensors");
  SchemaBuilder schema;
  std::vector<Tensor> fields;
  uint64_t count = 0;
  for (RecordReader records(file); records.next(values.size()); ++count) {
    schema.clear();
    fields.clear();
    size_t position = 0;
    for (const tf::SpecNode& node : spec) {
      if (node.key) schema.key(*node.key);
      if (node.kind != NodeKind::leaf) {
        schema.open(node.kind, node.children, has_type_name(node.kind) ? "tensorflow:" + node.type_name : "");
      } else if (node.is_component()) {
        tf::Value& value = values[position];
        tf::read_tensor_proto(records.record(position), tf::Repeats::refused, value);
        check_against_spec(node, position++, value);
        schema.leaf(form_of_component(value), value.dtype, value.shape.size());
        fields.push_back(value.tensor());
      } else {
        schema.leaf(Form::builtin, DType::none, 0);
        fields.emplace_back();
      }
    }
    sink(schema.serialized(), fields);
  }
  return count;
}

void read_tf_dataset(InputFile& file, const Sink& sink) {
  const tf::Snapshot snapshot = snapshot_in(file);
  const Path folder = file.path().parent_path();
  tf::Spec spec;
  InputFile spec_file = file.open_another(folder / spec_name);
  spec_file.locate_errors([&] {
    read_message(spec_file, [&](Bytes message) { spec = tf::read_spec(message); });
    if (dtypes_of(spec) != snapshot.dtypes) fail(Code::data_loss, "its dtypes differ from {}'s", saved_dataset_marker);
  });

  uint64_t count = 0;
  const std::vector<Path> shards = shard_files(folder, snapshot);
  for (const Path& path : shards) {
    InputFile shard = file.open_another(path);
    shard.locate_errors([&] { count += read_tf_dataset_shard(spec, shard, sink); });
  }
  if (snapshot.elements.value_or(count) != count) {
    fail(Code::data_loss, "{} elements were saved, but the {} files in {} hold {}", snapshot.elements.value_or(0),
         shards.size(), quote((folder / snapshot.run_id).native()), count);
  }
}

void write_tf_dataset(const Elements& elements, Output& output) {
  if (elements.size == 0) fail(Code::invalid_argument, "a tf-dataset needs a structure, and there are no elements");
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const auto created = static_cast<uint64_t>(std::chrono::duration_cast<std::chrono::microseconds>(now).count());
  const std::string run_id = std::to_string(created);

  OutputFile shard = output.file_in_folder(run_id + "/00000000.shard/00000000.snapshot");
  tf::Spec spec;
  Buffer message;
  elements.for_each([&](const Element& element) {
    const Flattened flat(element);
    if (flat.components().empty()) fail(Code::invalid_argument, "an element of a tf-dataset must hold a tensor");
    check_keys(element, flat);
    if (spec.empty()) spec = flat.spec();
    widen(spec, element, flat);
    auto component = flat.components().begin();
    for (size_t i = 0; i < spec.size(); ++i) {
      if (!spec[i].is_component()) continue;
      message.clear();
      try {
        tf::put_tensor_proto(*component++, tf::Layout::content, message);
      } catch (const Error& error) {
        fail(error.code(), "{}: {}", describe_field(*element.schema, flat.source_of(i)), error.what());
      }
      write_record(message.bytes(), shard);
    }
  });
  shard.finish();

  message.clear();
  tf::put_spec(spec, message);
  write_whole(output, spec_name, message);
  message.clear();
  tf::put_snapshot({run_id, created, dtypes_of(spec), elements.size}, message);
  write_whole(output, saved_dataset_marker, message);
}

}  // namespace tensorstash::formats
