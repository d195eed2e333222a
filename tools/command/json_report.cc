#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/command/report.h"
#include "tools/command/values.h"

namespace tensorstash::command {
namespace {

using Json = nlohmann::ordered_json;

/// ASCII alone, so that no control character reaches a terminal.
std::string dump(const Json& json, Json::error_handler_t if_not_utf8 = Json::error_handler_t::replace) {
  return json.dump(-1, ' ', true, if_not_utf8);
}

void print(const Json& json) { fmt::print("{}\n", dump(json)); }

/// Prints an object up to one more key, whose value and the closing brace are the caller's to print.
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

/// Metadata that is JSON is passed on as written, since parsing would round its numbers.
std::string dump_metadata(const std::string& metadata) {
  if (metadata.empty()) return "null";
  // The parser lets these two pass, though they are not JSON.
  const bool has_extras = metadata.starts_with("\xef\xbb\xbf") || metadata.find('\0') != std::string::npos;
  if (has_extras || !Json::accept(metadata)) return dump_string({metadata});
  std::string line;
  for (size_t i = 0; i < metadata.size(); ++i) {
    const auto byte = static_cast<uint8_t>(metadata[i]);
    const bool starts_c1_control = byte == 0xc2 && static_cast<uint8_t>(metadata[i + 1]) < 0xa0;
    if (starts_c1_control || byte == 0x7f) {
      line += fmt::format("\\u{:04x}", starts_c1_control ? static_cast<uint8_t>(metadata[++i]) : byte);
    } else {
      line += byte < ' ' ? ' ' : metadata[i];  // Line ends and tabs, which lie between values.
    }
  }
  return line;
}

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

Json json_of(const DatasetInfo& dataset) {
  return {{"name", dataset.name},
          {"version", dataset.version},
          {"sealed", dataset.sealed},
          {"length", dataset.length},
          {"expected_length", dataset.expected_length ? Json(*dataset.expected_length) : Json()},
          {"raw_bytes", dataset.raw_bytes},
          {"disk_bytes", dataset.disk_bytes},
          {"segments", dataset.segments},
          {"codec", name_of(dataset.codec)},
          {"modified", dataset.modified},
          {"cache_key", dataset.cache_key.empty() ? Json() : Json(dataset.cache_key)}};
}

Json json_of(const std::string& path, const Summary& field) {
  const bool mixed = field.kind == NodeKind::mixed;
  Json shape = Json::array();
  for (const int64_t size : std::span(field.shape).first(shown_rank(field.form, field.shape.size()))) {
    shape.push_back(size == Summary::varies ? Json() : Json(size));
  }
  return {{"path", path},
          {"dtype", mixed ? "mixed" : shown_dtype(field.form, field.dtype)},
          {"form", mixed ? "mixed" : name_of(field.form)},
          {"shape", mixed ? Json() : shape},
          {"elements", field.elements},
          {"raw_bytes", field.raw_bytes},
          {"stored_bytes", field.stored_bytes},
          {"filters", field.filters}};
}

Json json_of(const std::vector<Verification::BadElement>& elements) {
  Json json = Json::array();
  for (const auto& [index, problem] : elements) json.push_back({{"index", index}, {"problem", problem}});
  return json;
}

Json json_of(const SparseCheck& check) {
  const bool is_bag = check.kind == SparseCheck::Kind::embedding_bag;
  Json json = {{"kind", name_of(check.kind)},
               {"indices", check.indices},
               {is_bag ? "offsets" : "lengths", check.bags},
               {"weights", check.weights ? Json(*check.weights) : Json()},
               {"table_height", check.table_height}};
  if (is_bag) json["include_last_offset"] = check.include_last_offset;
  return json;
}

class JsonReport final : public Report {
 public:
  void listing(const std::vector<DatasetInfo>& datasets) override {
    Json json = Json::array();
    for (const DatasetInfo& dataset : datasets) json.push_back(json_of(dataset));
    print(json);
  }

  void info(const DatasetInfo& dataset) override {
    Json json = json_of(dataset);
    json["checks"] = Json::array();
    for (const SparseCheck& check : dataset.checks) json["checks"].push_back(json_of(check));
    json["check_percent"] = dataset.check_percent;
    Json& fields = json["fields"] = Json::array();
    if (!dataset.summary.empty()) {
      dataset.summary.for_each_field(
          [&](const std::string& path, const Summary& field) { fields.push_back(json_of(path, field)); });
    }
    print_start(json, "metadata");
    fmt::print("{}}}\n", dump_metadata(dataset.metadata));
  }

  void element(const std::string& name, uint64_t index, const Element& element) override {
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

  void removed(const std::string& name) override { print({{"removed", name}}); }

  void verified(const Findings& findings) override {
    Json datasets = Json::array();
    for (const auto& [name, length, verification] : findings.datasets) {
      datasets.push_back({{"name", name},
                          {"ok", verification.ok()},
                          {"length", length},
                          {"bad_elements", json_of(verification.bad_elements)},
                          {"bad_files", verification.bad_files}});
    }
    print({{"ok", findings.ok()},
           {"datasets", std::move(datasets)},
           {"filling", findings.filling},
           {"unreadable", findings.unreadable}});
  }

  void salvaged(const Salvaged& salvaged) override {
    print({{"name", salvaged.name},
           {"new_name", salvaged.new_name},
           {"copied", salvaged.copied},
           {"left_out", json_of(salvaged.left_out)}});
  }

  void imported(const std::string& name, const Imported& imported) override {
    print({{"name", name},
           {"elements", imported.elements},
           {"files", imported.files},
           {"bytes", imported.bytes},
           {"skipped", std::vector<std::string>(imported.skipped.begin(), imported.skipped.end())}});
  }

  void exported(const std::string& name, const std::string& path, uint64_t elements) override {
    print({{"name", name}, {"path", path}, {"elements", elements}});
  }

  void swapped(uint64_t constants) override { print({{"swapped", constants}}); }

  void status(const std::string& address, const DaemonStatus& status) override {
    print({{"address", address},
           {"version", status.version},
           {"pid", status.pid},
           {"uptime_seconds", status.uptime_seconds},
           {"connections", status.connections},
           {"data_folder", status.data_folder},
           {"datasets", status.datasets},
           {"disk_bytes", status.disk_bytes},
           {"free_bytes", status.free_bytes},
           {"unreadable", status.unreadable}});
  }

  void error(std::string_view kind, std::string_view message) override {
    std::fputs((dump({{"error", kind}, {"message", message}}) + '\n').c_str(), stderr);
  }
};

}  // namespace

std::unique_ptr<Report> make_json_report() { return std::make_unique<JsonReport>(); }

}  // namespace tensorstash::command
