#include "daemon/monitor/throughput.h"

namespace tensorstash::daemon {

void Throughput::sample(uint64_t read_bytes, uint64_t written_bytes) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  const auto steps = (now - step_start_) / step;
  if (steps == 0) return;
  const double seconds = std::max(std::chrono::duration<double>(now - sampled_).count(), 1.0);
  const auto rate = [&](uint64_t bytes) { return static_cast<uint64_t>(static_cast<double>(bytes) / seconds); };
  rates_.insert(rates_.end(), std::min(static_cast<size_t>(steps), steps_max),
                {rate(read_bytes - totals_.read), rate(written_bytes - totals_.written)});
  while (rates_.size() > steps_max) rates_.pop_front();
  totals_ = {read_bytes, written_bytes};
  sampled_ = now;
  step_start_ += steps * step;
}

void Throughput::describe(wire::Status& out) const {
  const std::lock_guard lock(mutex_);
  out.set_step_seconds(step.count());
  for (const auto& [read, written] : rates_) {
    out.add_read_rates(read);
    out.add_write_rates(written);
  }
}

}  // namespace tensorstash::daemon
