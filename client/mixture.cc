#include "client/mixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "client/order.h"
#include "codec/checksum.h"
#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/tensor.h"

namespace tensorstash {
namespace {

using Wide = __uint128_t;

/// Whole shares that add up to `length`. Those that lose most by rounding down are rounded up.
std::vector<uint64_t> apportion(std::span<const double> weights, uint64_t length) {
  const long double total = std::accumulate(weights.begin(), weights.end(), 0.0L);
  std::vector<uint64_t> counts;
  std::vector<std::pair<long double, size_t>> losses;
  uint64_t left = length;
  for (const double weight : weights) {
    const long double share = weight > 0 ? weight / total * static_cast<long double>(length) : 0;
    losses.emplace_back(std::floor(share) - share, counts.size());
    counts.push_back(static_cast<uint64_t>(share));
    left -= counts.back();
  }
  std::ranges::sort(losses);
  for (size_t i = 0; i < left; ++i) ++counts[losses.at(i).second];
  return counts;
}

/// Which part holds `place`, given where each starts and the last ends.
size_t part_at(std::span<const uint64_t> starts, uint64_t place) {
  return static_cast<size_t>(std::ranges::upper_bound(starts, place) - starts.begin()) - 1;
}

}  // namespace

Mixture::Mixture(std::vector<uint64_t> lengths, const MixOptions& options)
    : lengths_(std::move(lengths)), starts_(1), seed_(scramble(options.seed + 1)) {
  if (lengths_.empty()) fail(Code::invalid_argument, "a mix needs at least one source");
  std::vector<double> weights = options.weights;
  if (weights.empty()) weights.assign(lengths_.begin(), lengths_.end());
  if (weights.size() != lengths_.size()) {
    fail(Code::invalid_argument, "there are {} weights for {} sources", weights.size(), lengths_.size());
  }
  uint64_t total = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!std::isfinite(weights[i]) || weights[i] < 0) {
      fail(Code::invalid_argument, "a weight must be finite and at least 0, not {}", weights[i]);
    }
    if (weights[i] == 0) continue;
    if (lengths_[i] == 0) fail(Code::invalid_argument, "source {} of the mix has a weight but is empty", i);
    total = checked_sum(total, lengths_[i]);
  }
  const uint64_t length = options.length.value_or(total);
  if (total == 0 && (length > 0 || !options.weights.empty())) {
    fail(Code::invalid_argument, "a mix needs a source that has elements and a weight above 0");
  }
  if (length > limits::elements) {
    fail(Code::out_of_range, "a mix of {} elements is over the limit of {}", length, limits::elements);
  }
  for (const uint64_t count : apportion(weights, length)) starts_.push_back(starts_.back() + count);
}

Mixture::Draw Mixture::draw(uint64_t index, uint64_t epoch) const {
  // The two halves of the sources share the places as evenly as a line shares pixels, and so on within each half.
  size_t source = 0;
  for (size_t end = lengths_.size(); end - source > 1;) {
    const size_t middle = std::midpoint(source, end);
    const uint64_t both = starts_[end] - starts_[source];
    const uint64_t first_half = starts_[middle] - starts_[source];
    const Wide progress = Wide{index} * first_half + both / 2;
    const auto before = static_cast<uint64_t>(progress / both);
    if (progress + first_half >= Wide{before + 1} * both) {
      index = before;
      end = middle;
    } else {
      index -= before;
      source = middle;
    }
  }
  const Draw next = turn(source, index, epoch);
  return {source, Permutation(lengths_[source], seed(source), next.cycle)[next.index], next.cycle};
}

Mixture::Draw Mixture::turn_at(uint64_t place, uint64_t epoch) const {
  const size_t source = part_at(starts_, place);
  return turn(source, place - starts_[source], epoch);
}

Mixture::Draw Mixture::turn(size_t source, uint64_t number, uint64_t epoch) const {
  const Wide drawn = Wide{epoch} * count(source) + number;
  return {source, static_cast<uint64_t>(drawn % lengths_[source]), static_cast<uint64_t>(drawn / lengths_[source])};
}

UnrolledMixture::UnrolledMixture(Mixture mixture, std::vector<uint64_t> sizes)
    : mixture_(std::move(mixture)), sizes_(std::move(sizes)), starts_(1) {
  for (size_t source = 0; source < mixture_.lengths().size(); ++source) {
    const uint64_t count = mixture_.count(source);
    const uint64_t length = std::max<uint64_t>(mixture_.lengths()[source], 1);
    const uint64_t cycles = count / length + (count % length == 0 ? 0 : 2);
    starts_.push_back(checked_sum(starts_.back(), checked_product(cycles, sizes_.at(source))));
  }
}

Mixture::Draw UnrolledMixture::draw(uint64_t index, uint64_t epoch) const {
  const size_t source = part_at(starts_, index);
  index -= starts_[source];
  return {source, index % sizes_[source], mixture_.turn(source, 0, epoch).cycle + index / sizes_[source]};
}

uint64_t UnrolledMixture::index_of(const Mixture::Draw& draw, uint64_t epoch) const {
  const uint64_t cycles_before = draw.cycle - mixture_.turn(draw.source, 0, epoch).cycle;
  return starts_[draw.source] + cycles_before * sizes_[draw.source] + draw.index;
}

}  // namespace tensorstash
