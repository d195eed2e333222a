#include "codec/tensorflow/saved_model.h"

#include "codec/byte_order.h"
#include "codec/tensorflow/types.h"
#include "codec/tensorflow/wire.h"

namespace tensorstash::tf {
namespace {

// Each is named after its message and its field.
constexpr uint64_t saved_model_schema_version = 1;
constexpr uint64_t saved_model_meta_graphs = 2;
constexpr uint64_t meta_graph_info = 1;
constexpr uint64_t meta_graph_graph = 2;
constexpr uint64_t graph_nodes = 1;
constexpr uint64_t graph_library = 2;
constexpr uint64_t library_functions = 1;
constexpr uint64_t function_nodes = 3;
constexpr uint64_t node_op = 2;
constexpr uint64_t node_attributes = 5;
constexpr uint64_t attribute_key = 1;
constexpr uint64_t attribute_value = 2;
constexpr uint64_t value_tensor = 8;

constexpr uint64_t resource_dtype = 20;

/// Finds the constants to swap, and changes nothing.
class ConstantFinder {
 public:
  struct Constant {
    DType dtype;
    Bytes content;
  };

  ConstantFinder(Bytes model, bool top_level) : model_(model), top_level_(top_level), reached_(model.data()) {}

  std::vector<Constant> find() try {
    is_saved_model() ? read_saved_model() : read_meta_graph(model_);
    return std::move(found_);
  } catch (const Error& error) {
    fail(error.code(), "{}at offset {}: {}",
         error.code() == Code::data_loss ? "not a sound SavedModel or MetaGraphDef in binary form: " : "",
         reached_ - model_.data(), error.what());
  }

 private:
  template <typename Visit>
  void each_field(Bytes message, Visit visit) {
    for (ByteReader in(message); !in.empty();) {
      reached_ = in.rest().data();
      visit(read_field(in));
    }
  }

  template <typename Visit>
  void each(uint64_t number, Bytes message, Visit visit) {
    each_field(message, [&](const WireField& field) {
      if (field.number == number) visit(field.sized());
    });
  }

  /// As in protobuf, the last occurrence counts.
  std::string_view text(uint64_t number, Bytes message) {
    Bytes last;
    each(number, message, [&](Bytes value) { last = value; });
    return text_of(last);
  }

  /// The two messages use the same numbers for different things.
  bool is_saved_model() {
    bool has_version = false;
    bool has_graph = false;
    bool has_others = false;
    size_t infos = 0;
    each_field(model_, [&](const WireField& field) {
      const bool is_version = field.number == saved_model_schema_version && field.type == WireType::varint;
      has_version |= is_version;
      has_graph |= field.number == meta_graph_graph;
      has_others |= field.number != meta_graph_graph;
      infos += field.number == meta_graph_info && !is_version ? 1 : 0;
    });
    reached_ = model_.data();
    if (infos > 1) fail(Code::data_loss, "it looks like a bare GraphDef");
    if (!has_graph) fail(Code::data_loss, "it has no graph");
    if (has_others) return has_version;

    // Only the right reading comes upon a Const.
    ConstantFinder trial(model_, false);
    try {
      trial.read_saved_model();
    } catch (const Error&) {
      return trial.has_constants_;
    }
    return trial.has_constants_;
  }

  void read_saved_model() {
    each(saved_model_meta_graphs, model_, [&](Bytes meta_graph) { read_meta_graph(meta_graph); });
  }

  void read_meta_graph(Bytes meta_graph) {
    each(meta_graph_graph, meta_graph, [&](Bytes graph) {
      each(graph_nodes, graph, [&](Bytes node) { read_node(node, top_level_); });
      each(graph_library, graph, [&](Bytes library) {
        each(library_functions, library,
             [&](Bytes function) { each(function_nodes, function, [&](Bytes node) { read_node(node, true); }); });
      });
    });
  }

  void read_node(Bytes node, bool wanted) {
    if (text(node_op, node) != "Const") return;
    has_constants_ = true;
    if (!wanted) return;
    each(node_attributes, node, [&](Bytes attribute) {
      if (text(attribute_key, attribute) == "value") read_value(attribute);
    });
  }

  /// A message that occurs more than once is merged, as in protobuf.
  void read_value(Bytes attribute) {
    uint64_t dtype_number = 0;
    std::vector<uint64_t> shape;
    Bytes content;
    const auto read_tensor_field = [&](const WireField& field) {
      const auto is = [&](TensorField name) { return field.number == static_cast<uint64_t>(name); };
      if (is(TensorField::dtype)) dtype_number = field.integer();
      if (is(TensorField::tensor_shape)) read_partial_shape(field.sized(), shape);
      if (is(TensorField::tensor_content)) content = field.sized();
    };
    each(attribute_value, attribute,
         [&](Bytes value) { each(value_tensor, value, [&](Bytes tensor) { each_field(tensor, read_tensor_field); }); });
    // Typed fields are protobuf's own numbers, which are the same on every host.
    if (content.empty()) return;

    reached_ = content.data();
    if (dtype_number == resource_dtype)
      fail(Code::unimplemented, "a resource is opaque, so its byte order cannot be changed");
    const DType dtype = type_numbered(dtype_number).dtype;
    if (swap_width(dtype) == 1) return;
    if (content.size() != checked_size(shape, item_bytes(dtype))) {
      fail(Code::data_loss, "a constant of {}{} has {} bytes", name_of(dtype), describe(shape), content.size());
    }
    found_.push_back({dtype, content});
  }

  const Bytes model_;
  const bool top_level_;
  const uint8_t* reached_;
  bool has_constants_ = false;
  std::vector<Constant> found_;
};

}  // namespace

uint64_t swap_constants(MutableBytes model, bool top_level) {
  const std::vector<ConstantFinder::Constant> constants = ConstantFinder(model, top_level).find();
  for (const auto& [dtype, content] : constants) {
    swap_bytes(dtype, model.subspan(static_cast<size_t>(content.data() - model.data()), content.size()));
  }
  return constants.size();
}

}  // namespace tensorstash::tf
