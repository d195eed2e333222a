#pragma once

#include <memory>
#include <string>

#include "system/process.h"

namespace tensorstash {

class Channel;

/// Counts what is read of one version, for the daemon, which does not see mapped reads. A background thread sends the
/// counts about once a second, even after this is gone, and ends when reading stops. Thread-safe and fork-safe.
class ReadTally {
 public:
  struct Counts;

  /// Both must outlive it.
  ReadTally(const Channel& channel, const std::string& version) : channel_(channel), version_(version) {}

  /// Never waits for the daemon.
  void add(uint64_t elements, uint64_t raw_bytes);

 private:
  struct Local {
    Local();
    const std::shared_ptr<Counts> counts;
  };

  const Channel& channel_;
  const std::string& version_;
  PerProcess<Local> local_;
};

}  // namespace tensorstash
