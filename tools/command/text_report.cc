#include <fmt/format.h>

#include <array>
#include <ctime>

#include "codec/size_text.h"
#include "tools/command/report.h"
#include "tools/command/terminal.h"
#include "tools/command/text_element.h"
#include "tools/command/text_status.h"
#include "tools/command/values.h"

namespace tensorstash::command {
namespace {

using BadElements = std::vector<Verification::BadElement>;

constexpr size_t problems_shown_max = 10;
constexpr size_t key_chars_shown = 8;

std::string shown_time(std::time_t time) {
  std::tm local{};
  std::array<char, 32> text{};
  if (localtime_r(&time, &local) == nullptr) return "-";
  return {text.data(), std::strftime(text.data(), text.size(), "%F %R", &local)};
}

std::string shown_key(const DatasetInfo& dataset) { return shown(dataset.cache_key.substr(0, key_chars_shown)); }

std::string shown_kind(const DatasetInfo& dataset) {
  const std::string kind(kind_of(dataset));
  return dataset.cache_key.empty() ? kind : fmt::format("{} {}", kind, shown_key(dataset));
}

std::string shown_state(const DatasetInfo& dataset) { return dataset.sealed ? "sealed" : "filling"; }

std::string shown_grantee(const Grant& grant) {
  return grant.to == Grant::To::everyone ? "everyone" : fmt::format("{} {}", word_for(grant.to), shown(grant.who));
}

std::string shown_sharing(const DatasetInfo& dataset) {
  std::vector<std::string> grants;
  grants.reserve(dataset.shared.size());
  for (const Grant& grant : dataset.shared) {
    grants.push_back(shown_grantee(grant) + (grant.access == Grant::Access::write ? " (write)" : ""));
  }
  return grants.empty() ? "-" : fmt::format("{}", fmt::join(grants, ", "));
}

/// Tells apart versions that have one name.
std::string shown_title(const DatasetInfo& dataset) {
  return shown(dataset.name) + (dataset.own ? "" : " of " + shown(dataset.owner)) +
         (dataset.cache_key.empty() ? "" : fmt::format(" (cache {})", shown_key(dataset)));
}

std::string shown_length(const DatasetInfo& dataset) {
  if (dataset.sealed || !dataset.expected_length) return std::to_string(dataset.length);
  return fmt::format("{} of {}", dataset.length, *dataset.expected_length);
}

std::string shown_shape(const Summary& field) {
  std::vector<std::string> dimensions;
  for (const int64_t size : std::span(field.shape).first(shown_rank(field.form, field.shape.size()))) {
    dimensions.push_back(size == Summary::varies ? "?" : std::to_string(size));
  }
  return fmt::format("[{}]", fmt::join(dimensions, ", "));
}

/// Such as "3, 7-9".
std::string shown_indices(const BadElements& elements) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < elements.size(); first = ++last) {
    while (last + 1 < elements.size() && elements[last + 1].index == elements[last].index + 1) ++last;
    runs.push_back(std::to_string(elements[first].index));
    if (last > first) runs.back() += fmt::format("-{}", elements[last].index);
  }
  return fmt::format("{}", fmt::join(runs, ", "));
}

void print_bad_elements(std::string_view heading, const BadElements& elements) {
  if (elements.empty()) return;
  fmt::print("  {}: {}\n", heading, shown_indices(elements));
  for (const auto& element : std::span(elements).first(std::min(elements.size(), problems_shown_max))) {
    fmt::print("  {}\n", shown_message(element.problem));
  }
  if (elements.size() > problems_shown_max) fmt::print("  (--json gives the cause for each of the others)\n");
}

void print_unreadable(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    fmt::print("{}: DAMAGED: a version whose manifests cannot be read\n", shown(folder));
  }
}

void print_fields(const Summary& summary) {
  Table table = {{"FIELD", "DTYPE", "SHAPE", "ELEMENTS", "RAW", "STORED", "RATIO", "FILTERS"}};
  summary.for_each_field([&](const std::string& path, const Summary& field) {
    const bool mixed = field.kind == NodeKind::mixed;
    table.push_back({shown_path(path), mixed ? "mixed" : std::string(shown_dtype(field.form, field.dtype)),
                     mixed ? "?" : shown_shape(field), std::to_string(field.elements), size_text(field.raw_bytes),
                     size_text(field.stored_bytes), shown_ratio(field.raw_bytes, field.stored_bytes),
                     field.filters.empty() ? "-" : shown(fmt::format("{}", fmt::join(field.filters, ", ")))});
  });
  print_table(table, "<<<>>>><");
}

class TextReport final : public Report {
 public:
  void listing(const std::vector<DatasetInfo>& datasets, bool in_remote) override {
    Table table = {{"NAME", "OWNER", "KIND", "STATE", "ELEMENTS", "RAW", in_remote ? "STORED" : "ON DISK", "RATIO",
                    "MODIFIED", "SHARED WITH"}};
    for (DatasetInfo dataset : datasets) {
      if (in_remote) dataset.from_remote = false;
      table.push_back(
          {shown(dataset.name), shown(dataset.owner), shown_kind(dataset), shown_state(dataset), shown_length(dataset),
           size_text(dataset.raw_bytes), size_text(in_remote ? dataset.disk_bytes : dataset.local_bytes),
           shown_ratio(dataset.raw_bytes, dataset.disk_bytes), shown_time(dataset.modified), shown_sharing(dataset)});
    }
    print_table(table, "<<<<>>>><<");
  }

  void info(const DatasetInfo& dataset) override {
    Table table = {
        {"name", shown(dataset.name)},
        {"owner", shown(dataset.owner)},
        {"shared with", shown_sharing(dataset)},
        {"kind", shown_kind(dataset)},
        {"version", fmt::format("{} ({})", shown(dataset.version), shown_state(dataset))},
        {"elements", shown_length(dataset)},
        {"raw", size_text(dataset.raw_bytes)},
        {"stored", fmt::format("{} in {}", size_text(dataset.disk_bytes), counted(dataset.segments, "segment"))},
        {"on disk", size_text(dataset.local_bytes)},
        {"ratio", shown_ratio(dataset.raw_bytes, dataset.disk_bytes)},
        {"codec", std::string(name_of(dataset.codec))},
        {"modified", shown_time(dataset.modified)},
    };
    if (!dataset.metadata.empty()) table.push_back({"metadata", shown(dataset.metadata)});
    for (const SparseCheck& check : dataset.checks) table.push_back({"check", describe(check)});
    if (!dataset.checks.empty()) table.push_back({"checked", fmt::format("{}% of writes", dataset.check_percent)});
    print_table(table, "<<");
    if (dataset.summary.empty()) return;
    fmt::print("\n");
    print_fields(dataset.summary);
  }

  void element(const std::string& /*name*/, uint64_t /*index*/, const Element& element) override {
    print_element(element);
  }

  void removed(const std::string& /*name*/) override {}

  void verified(const Findings& findings) override {
    for (const auto& [dataset, verification] : findings.datasets) {
      const std::string title = shown_title(dataset) + (dataset.sealed ? "" : ", filling");
      if (verification.ok()) {
        fmt::print("{}: ok, {}\n", title, counted(dataset.length, "element"));
        continue;
      }
      const std::string elements =
          fmt::format("{} of {}, ", counted(verification.bad_elements.size(), "bad element"), dataset.length);
      fmt::print("{}: DAMAGED: {}{}\n", title, dataset.sealed ? elements : "",
                 counted(verification.bad_files.size(), "bad file"));
      print_bad_elements("bad elements", verification.bad_elements);
      for (const std::string& problem : verification.bad_files) fmt::print("  {}\n", shown_message(problem));
    }
    for (const auto& dataset : findings.read_through)
      fmt::print("{}: read-through copy not checked\n", shown_title(dataset));
    print_unreadable(findings.unreadable);
  }

  void salvaged(const Salvaged& salvaged) override {
    fmt::print("copied {} of {} from {} to {}\n", salvaged.copied,
               counted(salvaged.copied + salvaged.left_out.size(), "element"), quote(salvaged.name),
               quote(salvaged.new_name));
    print_bad_elements("left out", salvaged.left_out);
  }

  void imported(const std::string& name, const Imported& imported) override {
    fmt::print("imported {} from {} ({}) to {}\n", counted(imported.elements, "element"),
               counted(imported.files, "file"), size_text(imported.bytes), quote(name));
    for (const std::filesystem::path& path : imported.skipped) fmt::print("  skipped {}\n", shown(path.native()));
  }

  void exported(const std::string& name, const std::string& path, uint64_t elements) override {
    fmt::print("exported {} from {} to {}\n", counted(elements, "element"), quote(name), quote(path));
  }

  void swapped(uint64_t constants) override { fmt::print("swapped {}\n", counted(constants, "constant")); }

  void status(const std::string& address, const DaemonStatus& status,
              const std::vector<DatasetInfo>& datasets) override {
    print_status(address, status, datasets);
    print_unreadable(status.unreadable);
  }

  void access(const DatasetInfo& dataset) override {
    Table table = {{"WHO", "ACCESS"}, {"user " + shown(dataset.owner), "owner"}};
    for (const Grant& grant : dataset.shared) {
      table.push_back({shown_grantee(grant), grant.access == Grant::Access::write ? "write" : "read"});
    }
    print_table(table, "<<");
  }

  void token_created(const std::string& /*name*/, const std::string& secret) override {
    fmt::print("{}\n", shown(secret));
  }

  void tokens(const std::vector<TokenInfo>& tokens) override {
    Table table = {{"NAME", "USER", "ACCESS", "CREATED"}};
    for (const TokenInfo& token : tokens) {
      table.push_back(
          {shown(token.name), shown(token.user), token.write ? "write" : "read", shown_time(token.created)});
    }
    print_table(table, "<<<<");
  }

  void token_revoked(const std::string& /*name*/) override {}

  void certificate(const std::string& pem) override { fmt::print("{}", pem); }

  void synced(std::string_view verb, const Synced& synced) override {
    fmt::print("{} {}: {} in {}, of which {} had to move\n", verb, quote(synced.info.name),
               counted(synced.info.length, "element"), size_text(synced.info.disk_bytes),
               size_text(synced.moved_bytes));
  }

  void cleaned(uint64_t freed_bytes) override { fmt::print("freed {}\n", size_text(freed_bytes)); }

  void error(std::string_view kind, std::string_view message) override {
    std::fputs(fmt::format("tensorstash: {}: {}\n", kind, shown_message(message)).c_str(), stderr);
  }
};

}  // namespace

std::unique_ptr<Report> make_text_report() { return std::make_unique<TextReport>(); }

}  // namespace tensorstash::command
