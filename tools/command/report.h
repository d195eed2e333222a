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

  virtual void listing(const std::vector<DatasetInfo>& datasets, bool in_remote) = 0;
  virtual void info(const DatasetInfo& dataset) = 0;
  virtual void element(const std::string& name, uint64_t index, const Element& element) = 0;
  virtual void removed(const std::string& name) = 0;
  virtual void verified(const Findings& findings) = 0;
  virtual void salvaged(const Salvaged& salvaged) = 0;
  virtual void imported(const std::string& name, const Imported& imported) = 0;
  virtual void exported(const std::string& name, const std::string& path, uint64_t elements) = 0;
  virtual void swapped(uint64_t constants) = 0;
  virtual void status(const std::string& address, const DaemonStatus& status,
                      const std::vector<DatasetInfo>& datasets) = 0;
  virtual void access(const DatasetInfo& dataset) = 0;
  virtual void token_created(const std::string& name, const std::string& secret) = 0;
  virtual void tokens(const std::vector<TokenInfo>& tokens) = 0;
  virtual void token_revoked(const std::string& name) = 0;
  virtual void certificate(const std::string& pem) = 0;
  virtual void synced(std::string_view verb, const Synced& synced) = 0;
  virtual void cleaned(uint64_t freed_bytes) = 0;
  /// `kind` is such as "NotFound".
  virtual void error(std::string_view kind, std::string_view message) = 0;
};

/// "kept", "cache" or "read-through".
inline std::string_view kind_of(const DatasetInfo& dataset) {
  return dataset.from_remote ? "read-through" : dataset.cache_key.empty() ? "kept" : "cache";
}

inline std::string_view word_for(Grant::To to) {
  return to == Grant::To::everyone ? "everyone" : to == Grant::To::user ? "user" : "group";
}

/// For people: abridged, and with nothing in it that a terminal would act on.
std::unique_ptr<Report> make_text_report();
/// For programs: one line of JSON that leaves nothing out.
std::unique_ptr<Report> make_json_report();

}  // namespace tensorstash::command
