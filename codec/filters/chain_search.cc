#include <numeric>

#include "codec/filters/chain.h"
#include "codec/filters/search.h"

namespace tensorstash::filters {
namespace {

using enum Step::Kind;

/// Levels of trims and groups, and tiers below them. With a rank step and a last one, they must fit in a chain.
constexpr int depth_max = 4;
constexpr size_t tiers_max = 8;
static_assert(depth_max + tiers_max + 2 <= steps_max);

/// How many of the bytes are each value. Large inputs are counted in part.
std::array<double, 256> count_bytes(std::span<const Bytes> streams, size_t total) {
  const size_t step = (total / 8192) | 1;
  std::array<Histogram, 2> halves{};  // Two, so that a run does not wait on one counter.
  size_t counted = 0;
  size_t i = 0;
  for (const Bytes stream : streams) {
    for (; i < stream.size(); i += step) ++halves[counted++ % 2][stream[i]];
    i -= stream.size();
  }
  std::array<double, 256> counts{};
  const double scale = static_cast<double>(total) / static_cast<double>(counted);
  for (size_t value = 0; value < 256; ++value) counts[value] = scale * (halves[0][value] + halves[1][value]);
  return counts;
}

/// The cheapest run of tiers for bytes with these counts, by dynamic programming over the least value left.
ChainChoice best_tiers(const std::array<double, 256>& counts, double streams, const Prices& prices) {
  struct Choice {
    double cost = 0;
    Step::Kind kind = raw;
    uint8_t width = 0;
  };
  size_t end = 256;
  while (counts[end - 1] == 0) --end;
  std::array<Choice, 256 + 128> from{};
  double left = 0;
  for (size_t least = end; least-- > 0;) {
    left += counts[least];
    const double reached = std::min(streams, left);
    const double pass = prices.pass(left, reached) + reached / 2;
    Choice& best = from[least];
    best.cost = left;
    const double packed = left * static_cast<double>(std::bit_width(end - 1 - least)) / 8 + reached + pass;
    if (packed < best.cost) best = {packed, bits};
    for (uint8_t width = 1; width < 8; ++width) {
      const double cost = left * width / 8 + 1.5 * pass + from[least + (size_t{1} << width) - 1].cost;
      if (cost < best.cost) best = {cost, tier, width};
    }
  }
  ChainChoice choice{{}, from[0].cost};
  size_t least = 0;
  for (; from[least].kind == tier && choice.chain.size() < tiers_max; least += (size_t{1} << from[least].width) - 1) {
    choice.chain.push_back({tier, from[least].width});
  }
  choice.chain.push_back({from[least].kind == raw ? raw : bits});
  return choice;
}

class ChainSearch {
 public:
  ChainSearch(std::span<const Bytes> streams, const Prices& prices, int depth) : prices_(prices), depth_(depth) {
    for (const Bytes stream : streams) {
      if (!stream.empty()) streams_.push_back(stream);
      total_ += stream.size();
    }
    best_ = {{Step{raw}}, static_cast<double>(total_)};
  }

  ChainChoice run() && {
    if (total_ == 0) return std::move(best_);
    if (try_bits() > 0) {
      if (depth_ < depth_max && try_trim()) return std::move(best_);
      try_tiers();
      if (depth_ < depth_max) try_groups();
      if (prices_.codec != Codec::none) try_codec();
    }
    return std::move(best_);
  }

 private:
  double streams() const { return static_cast<double>(streams_.size()); }
  double pass() const { return prices_.pass(static_cast<double>(total_), streams()); }

  void offer(Step first, double cost, ChainChoice rest = {}) {
    rest.cost += cost;
    if (rest.cost >= best_.cost) return;
    rest.chain.insert(rest.chain.begin(), std::move(first));
    best_ = std::move(rest);
  }

  /// Returns the packed size.
  size_t try_bits() {
    size_t size = 0;
    for (const Bytes stream : streams_)
      size += (stream.size() * kernels_.width_of(stream.data(), stream.size()) + 7) / 8;
    offer({bits}, static_cast<double>(size) + streams() + (size > 0 ? pass() : 0));
    return size;
  }

  /// Returns true if the runs are so long that nothing else is worth trying.
  bool try_trim() {
    std::vector<Bytes> kept;
    size_t trimmed = 0;
    double headers = 0;
    for (const Bytes stream : streams_) {
      kept.push_back(stream.first(kernels_.before_run(stream.data(), stream.size())));
      trimmed += stream.size() - kept.back().size();
      headers += static_cast<double>(1 + varint_bytes(stream.size() - kept.back().size()));
    }
    if (trimmed < total_ / 100 + 8 * streams_.size()) return false;
    offer({trim}, headers + prices_.pass(0, streams()), ChainSearch(kept, prices_, depth_ + 1).run());
    return trimmed > 128 * streams_.size();
  }

  void try_tiers() {
    const std::array<double, 256> counts = count_bytes(streams_, total_);
    if (ChainChoice plain = best_tiers(counts, streams(), prices_); plain.cost < best_.cost) best_ = std::move(plain);
    std::vector<uint8_t> seen;
    for (size_t value = 0; value < 256; ++value) {
      if (counts[value] > 0) seen.push_back(static_cast<uint8_t>(value));
    }
    std::ranges::stable_sort(seen, std::greater(), [&](uint8_t value) { return counts[value]; });
    std::array<double, 256> ranked{};
    for (size_t i = 0; i < seen.size(); ++i) ranked[i] = counts[seen[i]];
    // Charging for the list keeps chance differences in a small sample from passing for a gain.
    offer(Step::ranking(seen), pass() + static_cast<double>(seen.size()), best_tiers(ranked, streams(), prices_));
  }

  void try_groups() {
    if (total_ < 16 * streams_.size()) return;
    Buffer widths;
    Buffer packed;
    widths.reserve(total_ / 8 + streams_.size());
    packed.reserve(total_);
    std::vector<Bytes> handed_on;
    double cost = 2 * pass();
    for (const Bytes stream : streams_) {
      const size_t count = (stream.size() + 7) / 8;
      uint8_t* start = widths.extend(count);
      cost += static_cast<double>(kernels_.pack_groups(stream.data(), stream.size(), start, packed.data()));
      handed_on.emplace_back(start, count);
    }
    if (cost < best_.cost) offer({groups}, cost, ChainSearch(handed_on, prices_, depth_ + 1).run());
  }

  void try_codec() {
    // Rough times, in nanoseconds: to start, for each byte given back, and for each byte read.
    const bool is_zstd = prices_.codec == Codec::zstd;
    double cost = prices_.bytes_per_ns * ((is_zstd ? 1000 : 50) * streams() + 0.1 * static_cast<double>(total_));
    const double per_byte = 1 + prices_.bytes_per_ns * 1.5;
    const Step step{is_zstd ? zstd : snappy};
    Buffer out;
    size_t tried = 0;
    for (const Bytes stream : streams_) {
      if (cost >= best_.cost) return;
      encode_chain(kernels_, &step, stream, out, nullptr);
      tried += stream.size();
      const double expected =
          static_cast<double>(out.size()) * static_cast<double>(total_) / static_cast<double>(tried);
      if (tried >= total_ / 5 && cost + per_byte * expected > 1.3 * best_.cost) return;
    }
    cost += per_byte * static_cast<double>(out.size());
    offer(step, cost);
  }

  const Kernels& kernels_ = kernels();
  const Prices& prices_;
  int depth_;
  std::vector<Bytes> streams_;
  size_t total_ = 0;
  ChainChoice best_;
};

}  // namespace

ChainChoice search_chain(std::span<const Bytes> streams, const Prices& prices) {
  return ChainSearch(streams, prices, 0).run();
}

}  // namespace tensorstash::filters
