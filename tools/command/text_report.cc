#include <fmt/format.h>

#include <array>
#include <ctime>

#include "tools/command/report.h"
#include "tools/command/terminal.h"
#include "tools/command/text_element.h"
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

std::string shown_ratio(uint64_t raw_bytes, uint64_t stored_bytes) {
  if (raw_bytes == 0 || stored_bytes == 0) return "-";
  return fmt::format("{:.2f}x", static_cast<double>(raw_bytes) / static_cast<double>(stored_bytes));
}

std::string shown_state(const DatasetInfo& dataset) {
  const std::string state = dataset.sealed ? "sealed" : "filling";
  return dataset.cache_key.empty()
             ? state
             : fmt::format("{} cache {}", state, shown(dataset.cache_key.substr(0, key_chars_shown)));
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
                     mixed ? "?" : shown_shape(field), std::to_string(field.elements), shown_bytes(field.raw_bytes),
                     shown_bytes(field.stored_bytes), shown_ratio(field.raw_bytes, field.stored_bytes),
                     field.filters.empty() ? "-" : shown(fmt::format("{}", fmt::join(field.filters, ", ")))});
  });
  print_table(table, "<<<>>>><");
}

class TextReport final : public Report {
 public:
  void listing(const std::vector<DatasetInfo>& datasets) override {
    Table table = {{"NAME", "STATE", "ELEMENTS", "RAW", "ON DISK", "RATIO", "MODIFIED"}};
    for (const DatasetInfo& dataset : datasets) {
      table.push_back({shown(dataset.name), shown_state(dataset), shown_length(dataset), shown_bytes(dataset.raw_bytes),
                       shown_bytes(dataset.disk_bytes), shown_ratio(dataset.raw_bytes, dataset.disk_bytes),
                       shown_time(dataset.modified)});
    }
    print_table(table, "<<>>>><");
  }

  void info(const DatasetInfo& dataset) override {
    Table table = {
        {"name", shown(dataset.name)},
        {"version", fmt::format("{} ({})", shown(dataset.version), shown_state(dataset))},
        {"elements", shown_length(dataset)},
        {"raw", shown_bytes(dataset.raw_bytes)},
        {"on disk", fmt::format("{} in {}", shown_bytes(dataset.disk_bytes), counted(dataset.segments, "segment"))},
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
    for (const auto& [name, length, verification] : findings.datasets) {
      if (verification.ok()) {
        fmt::print("{}: ok, {}\n", shown(name), counted(length, "element"));
        continue;
      }
      fmt::print("{}: DAMAGED: {} of {}, {}\n", shown(name), counted(verification.bad_elements.size(), "bad element"),
                 length, counted(verification.bad_files.size(), "bad file"));
      print_bad_elements("bad elements", verification.bad_elements);
      for (const std::string& problem : verification.bad_files) fmt::print("  {}\n", shown_message(problem));
    }
    for (const std::string& name : findings.filling) fmt::print("{}: filling version not checked\n", shown(name));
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
               counted(imported.files, "file"), shown_bytes(imported.bytes), quote(name));
    for (const std::filesystem::path& path : imported.skipped) fmt::print("  skipped {}\n", shown(path.native()));
  }

  void exported(const std::string& name, const std::string& path, uint64_t elements) override {
    fmt::print("exported {} from {} to {}\n", counted(elements, "element"), quote(name), quote(path));
  }

  void swapped(uint64_t constants) override { fmt::print("swapped {}\n", counted(constants, "constant")); }

  void status(const std::string& address, const DaemonStatus& status) override {
    const uint64_t seconds = status.uptime_seconds;
    const Table table = {
        {"address", shown(address)},
        {"version", shown(status.version)},
        {"pid", std::to_string(status.pid)},
        {"uptime", fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)},
        {"connections", std::to_string(status.connections)},
        {"folder", shown(status.data_folder)},
        {"datasets", std::to_string(status.datasets)},
        {"on disk", shown_bytes(status.disk_bytes)},
        {"free", shown_bytes(status.free_bytes)},
    };
    print_table(table, "<<");
    print_unreadable(status.unreadable);
  }

  void error(std::string_view kind, std::string_view message) override {
    std::fputs(fmt::format("tensorstash: {}: {}\n", kind, shown_message(message)).c_str(), stderr);
  }
};

}  // namespace

std::unique_ptr<Report> make_text_report() { return std::make_unique<TextReport>(); }

}  // namespace tensorstash::command
