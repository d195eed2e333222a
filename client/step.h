#pragma once

#include "client/read_job.h"

namespace tensorstash {

/// A pass over many elements takes them in steps of about so many raw bytes.
struct StepSize {
  uint64_t bytes = 0;
  uint64_t elements_max = 0;

  /// How many elements a step would hold if all were of the mean size. At least 1.
  uint64_t elements_for(const View& view) const;
};

/// Finds how many of the first wanted elements make a step, since some may be far above the mean. It decodes nothing.
class StepJob final : public ReadJob {
 public:
  StepJob(const Wanted& wanted, StepSize step) : ReadJob(wanted), step_(step) {}
  /// At least 1.
  size_t result = 0;

 private:
  const Selection& selection() const override { return nothing_; }
  void allocate() override;

  const Selection nothing_{std::vector<std::string>()};
  const StepSize step_;
};

/// Whether elements with this summary can differ in size.
bool may_be_uneven(const Summary& summary);

}  // namespace tensorstash
