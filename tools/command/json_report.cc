#include <fmt/format.h>

#include <algorithm>

#include "tools/command/json.h"
#include "tools/command/report.h"

namespace tensorstash::command {
namespace {

void print(const Json& json) { fmt::print("{}\n", dump(json)); }

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json null_if_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }

/// Metadata that is JSON is passed on as written, since parsing would round its numbers.
std::string dump_metadata(const std::string& metadata) {
  if (metadata.empty()) return "null";
  // The parser lets these two pass, though they are not JSON.
  const bool has_extras = metadata.starts_with("\xef\xbb\xbf") || metadata.find('\0') != std::string::npos;
  if (has_extras || !Json::accept(metadata)) return dump_string({metadata});
  const auto is_ascii = [](unsigned char byte) { return byte < 0x7f; };
  std::string line;
  for (auto at = metadata.begin(); at != metadata.end();) {
    // Line ends and tabs lie between values, and what is not ASCII lies in strings.
    for (; at != metadata.end() && is_ascii(*at); ++at) line += std::max(*at, ' ');
    const auto end = std::find_if(at, metadata.end(), is_ascii);
    const std::string escaped = dump(std::string(at, end));
    line += escaped.substr(1, escaped.size() - 2);
    at = end;
  }
  return line;
}

Json json_of(const Grant& grant) {
  return {{word_for(grant.to), grant.to == Grant::To::everyone ? Json(true) : Json(grant.who)},
          {"access", grant.access == Grant::Access::write ? "write" : "read"}};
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

Json json_of(const Verification::BadElement& element) {
  return {{"index", element.index}, {"problem", element.problem}};
}

Json json_of(const TokenInfo& token) {
  return {{"name", token.name}, {"user", token.user}, {"write", token.write}, {"created", token.created}};
}

Json json_of(const DaemonStatus::User& user) {
  return {{"name", user.name}, {"disk_bytes", user.disk_bytes}, {"limit_bytes", or_null(user.limit_bytes)}};
}

Json json_of(const DaemonStatus::Client& client) {
  return {{"user", client.user},
          {"pid", client.pid == 0 ? Json() : Json(client.pid)},
          {"host", null_if_empty(client.host)},
          {"connections", client.connections},
          {"seconds", client.seconds},
          {"writing", client.writing}};
}

Json json_of(const SparseCheck& check) {
  const bool is_bag = check.kind == SparseCheck::Kind::embedding_bag;
  Json json = {{"kind", name_of(check.kind)},
               {"indices", check.indices},
               {is_bag ? "offsets" : "lengths", check.bags},
               {"weights", or_null(check.weights)},
               {"table_height", check.table_height}};
  if (is_bag) json["include_last_offset"] = check.include_last_offset;
  return json;
}

Json json_of(const DatasetInfo& dataset);

template <typename Item>
Json list_of(const std::vector<Item>& items) {
  Json json = Json::array();
  for (const Item& item : items) json.push_back(json_of(item));
  return json;
}

Json json_of(const DatasetInfo& dataset) {
  return {{"name", dataset.name},
          {"version", dataset.version},
          {"sealed", dataset.sealed},
          {"length", dataset.length},
          {"expected_length", or_null(dataset.expected_length)},
          {"raw_bytes", dataset.raw_bytes},
          {"disk_bytes", dataset.disk_bytes},
          {"segments", dataset.segments},
          {"codec", name_of(dataset.codec)},
          {"modified", dataset.modified},
          {"cache_key", null_if_empty(dataset.cache_key)},
          {"owner", dataset.owner},
          {"shared", list_of(dataset.shared)},
          {"kind", kind_of(dataset)},
          {"local_bytes", dataset.local_bytes}};
}

Json names_of(const std::vector<DatasetInfo>& datasets) {
  Json json = Json::array();
  for (const DatasetInfo& dataset : datasets) json.push_back(dataset.name);
  return json;
}

class JsonReport final : public Report {
 public:
  void listing(const std::vector<DatasetInfo>& datasets, bool /*in_remote*/) override { print(list_of(datasets)); }

  void info(const DatasetInfo& dataset) override {
    Json json = json_of(dataset);
    json["checks"] = list_of(dataset.checks);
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
    print_json_element(name, index, element);
  }

  void removed(const std::string& name) override { print({{"removed", name}}); }

  void verified(const Findings& findings) override {
    Json datasets = Json::array();
    for (const auto& [dataset, verification] : findings.datasets) {
      datasets.push_back({{"name", dataset.name},
                          {"owner", dataset.owner},
                          {"version", dataset.version},
                          {"sealed", dataset.sealed},
                          {"ok", verification.ok()},
                          {"length", dataset.length},
                          {"bad_elements", list_of(verification.bad_elements)},
                          {"bad_files", verification.bad_files}});
    }
    print({{"ok", findings.ok()},
           {"datasets", std::move(datasets)},
           {"read_through", names_of(findings.read_through)},
           {"unreadable", findings.unreadable}});
  }

  void salvaged(const Salvaged& salvaged) override {
    print({{"name", salvaged.name},
           {"new_name", salvaged.new_name},
           {"copied", salvaged.copied},
           {"left_out", list_of(salvaged.left_out)}});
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

  void status(const std::string& address, const DaemonStatus& status,
              const std::vector<DatasetInfo>& /*datasets*/) override {
    Json counters = Json::object();
    for (const auto& [name, value] : status.counters) counters[name] = value;
    print({{"address", address},
           {"version", status.version},
           {"pid", status.pid},
           {"uptime_seconds", status.uptime_seconds},
           {"connections", status.connections},
           {"data_folder", status.data_folder},
           {"remote", null_if_empty(status.remote)},
           {"datasets", status.datasets},
           {"raw_bytes", status.raw_bytes},
           {"stored_bytes", status.stored_bytes},
           {"disk_bytes", status.disk_bytes},
           {"evictable_bytes", status.evictable_bytes},
           {"limit_bytes", or_null(status.limit_bytes)},
           {"free_bytes", status.free_bytes},
           {"reserve_bytes", status.reserve_bytes},
           {"counters", std::move(counters)},
           {"hit_rate", or_null(status.hit_rate())},
           {"step_seconds", status.step_seconds},
           {"read_rates", status.read_rates},
           {"write_rates", status.write_rates},
           {"users", list_of(status.users)},
           {"clients", list_of(status.clients)},
           {"unreadable", status.unreadable}});
  }

  void access(const DatasetInfo& dataset) override {
    print({{"name", dataset.name}, {"owner", dataset.owner}, {"shared", list_of(dataset.shared)}});
  }

  void token_created(const std::string& name, const std::string& secret) override {
    print({{"name", name}, {"token", secret}});
  }

  void tokens(const std::vector<TokenInfo>& tokens) override { print(list_of(tokens)); }

  void token_revoked(const std::string& name) override { print({{"revoked", name}}); }

  void certificate(const std::string& pem) override { print({{"certificate", pem}}); }

  void synced(std::string_view /*verb*/, const Synced& synced) override {
    Json json = json_of(synced.info);
    json["moved_bytes"] = synced.moved_bytes;
    print(json);
  }

  void cleaned(uint64_t freed_bytes) override { print({{"freed_bytes", freed_bytes}}); }

  void error(std::string_view kind, std::string_view message) override {
    std::fputs((dump({{"error", kind}, {"message", message}}) + '\n').c_str(), stderr);
  }
};

}  // namespace

std::unique_ptr<Report> make_json_report() { return std::make_unique<JsonReport>(); }

}  // namespace tensorstash::command
