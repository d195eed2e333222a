#include "tools/command/json.h"

#include <fmt/format.h>

#include <cmath>

namespace tensorstash::command {
namespace {

/// Prints a field's values as it goes: as a Json they would take 16 bytes each.
class ValuePrinter {
 public:
  explicit ValuePrinter(const Values& values) : values_(values) {}

  void print_all() {
    if (values_.size() == 0) {
      fmt::print("[]");
    } else {
      print_nested(values_.shape());
    }
    if (!nan_bits_.empty()) fmt::print(R"(,"nan_bits":["{:#x}"])", fmt::join(nan_bits_, R"(",")"));
  }

 private:
  void print_nested(Shape shape) {
    if (shape.empty()) return print_value(values_[next_++]);
    for (uint64_t i = 0; i < shape[0]; ++i) {
      fmt::print("{}", i == 0 ? '[' : ',');
      print_nested(shape.subspan(1));
    }
    fmt::print("]");
  }

  void print_value(const Value& value) {
    const auto dump_value = Overloaded{
        [](std::monostate) { return std::string("null"); },
        [this](const Real& real) { return dump_real(real); },
        [this](const Complex& complex) {
          const std::string real = dump_real(complex.real);
          return fmt::format("[{},{}]", real, dump_real(complex.imaginary));
        },
        [](const String& string) { return dump_string(string); },
        [](const BigInteger& integer) { return dump(integer.hexadecimal); },
        [](auto integer) { return fmt::to_string(integer); },
    };
    fmt::print("{}", std::visit(dump_value, value));
  }

  std::string dump_real(Real real) {
    if (std::isinf(real.value)) return real.value > 0 ? R"("Infinity")" : R"("-Infinity")";
    if (std::isnan(real.value)) {
      nan_bits_.push_back(real.bits);
      return R"("NaN")";
    }
    // Without the point, parsers take -0 for the integer 0.
    const std::string text = fmt::to_string(real.value);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }

  const Values& values_;
  uint64_t next_ = 0;
  std::vector<uint64_t> nan_bits_;
};

Json structure_of(const Schema& schema, uint32_t position) {
  const Node& node = schema.nodes()[position];
  Json json = {{"kind", name_of(node.kind)}};
  if (position > 0 && has_keys(schema.nodes()[node.parent].kind)) {
    json[node.key.integer ? "integer_key" : "key"] = node.key.text;
  }
  if (has_type_name(node.kind)) json["type"] = node.type_name;
  if (node.kind == NodeKind::leaf) {
    json["field"] = node.first_field;
    return json;
  }
  Json& children = json["children"] = Json::array();
  for (uint32_t child = position + 1; child < node.end; child = schema.nodes()[child].end) {
    children.push_back(structure_of(schema, child));
  }
  return json;
}

}  // namespace

std::string dump(const Json& json, Json::error_handler_t if_not_utf8) { return json.dump(-1, ' ', true, if_not_utf8); }

void print_start(const Json& object, std::string_view last_key) {
  const std::string text = dump(object);
  fmt::print("{},\"{}\":", std::string_view(text).substr(0, text.size() - 1), last_key);
}

std::string dump_string(const String& string) {
  const auto in_hexadecimal = [&] {
    return fmt::format(R"({{"hex":"{:02x}"}})", fmt::join(bytes_of(string.content), ""));
  };
  if (!string.is_text) return in_hexadecimal();
  try {
    return dump(string.content, Json::error_handler_t::strict);
  } catch (const Json::type_error&) {
    return in_hexadecimal();
  }
}

void print_json_element(const std::string& name, uint64_t index, const Element& element) {
  const Schema& schema = *element.schema;
  print_start({{"name", name}, {"index", index}, {"structure", structure_of(schema, 0)}}, "fields");
  fmt::print("[");
  for (size_t position = 0; position < schema.fields().size(); ++position) {
    const Field& field = schema.fields()[position];
    const Values values(element.field(position), field.form);
    if (position > 0) fmt::print(",");
    print_start({{"path", schema.path(field.node)},
                 {"dtype", shown_dtype(field.form, field.dtype)},
                 {"form", name_of(field.form)},
                 {"shape", std::vector(values.shape().begin(), values.shape().end())}},
                "values");
    ValuePrinter(values).print_all();
    fmt::print("}}");
  }
  fmt::print("]}}\n");
}

}  // namespace tensorstash::command
