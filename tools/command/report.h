#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "client/formats/transfer.h"
#include "tools/command/recovery.h"

namespace tensorstash::command {

/// Prints each command's result on standard output, and errors on standard error.
class Report {
 public:
  virtual ~Report() = default;

  virtual void listing(const std::vector<DatasetInfo>& datasets) = 0;
  virtual void info(const DatasetInfo& dataset) = 0;
  virtual void element(const std::string& name, uint64_t index, const Element& element) = 0;
  virtual void removed(const std::string& name) = 0;
  virtual void verified(const Findings& findings) = 0;
  virtual void salvaged(const Salvaged& salvaged) = 0;
  virtual void imported(const std::string& name, const Imported& imported) = 0;
  virtual void exported(const std::string& name, const std::string& path, uint64_t elements) = 0;
  virtual void swapped(uint64_t constants) = 0;
  virtual void status(const std::string& address, const DaemonStatus& status) = 0;
  /// `kind` is such as "NotFound".
  virtual void error(std::string_view kind, std::string_view message) = 0;
};

/// For people: abridged, and with nothing in it that a terminal would act on.
std::unique_ptr<Report> make_text_report();
/// For programs: one line of JSON that leaves nothing out.
std::unique_ptr<Report> make_json_report();

}  // namespace tensorstash::command
