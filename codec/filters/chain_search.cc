

#include "codec/filters/chain.h"
#include "codec/filters/search.h"

namespace tensorstash::filters {
namespace {

using enum Step::Kind;

/// Levels of steps found by trial, and tiers or buckets below them. With a rank step and a last one they fill a chain.
constexpr int depth_max = 4;
constexpr size_t tiers_max = 10;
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

/// The cheapest run of tiers and buckets for bytes with these counts, by dynamic programming over the least value left.
ChainChoice best_tiers(const std::array<double, 256>& counts, double streams, const Prices& prices) {
  struct Choice {
    double cost = 0;
    Step::Kind kind = raw;
    uint8_t width = 0;
    double left = 0;

    size_t values_taken() const { return (size_t{1} << width) - (kind == tier ? 1 : 0); }
  };
  size_t end = 256;
  while (counts[end - 1] == 0) --end;
  std::array<Choice, 256 + 128> from{};
  double left = 0;
  for (size_t least = end; least-- > 0;) {
    left += counts[least];
    const double reached = std::min(streams, left);
    const double pass = prices.pass(left, reached) + reached / 2;  // With what rounding up to bytes wastes.
    Choice best{left};
    const double packed = left * static_cast<double>(std::bit_width(end - 1 - least)) / 8 + reached + pass;
    if (packed < best.cost) best = {packed, bits};
    for (uint8_t width = 1; width < 8 && least + (size_t{1} << (width - 1)) <= end; ++width) {
      const Choice* rest = &from[least + (size_t{1} << width)];
      const double tiered = left * width / 8 + (1 + width / 8.0) * pass + rest[-1].cost;
      const double bucketed = (left + (left - rest->left) * width) / 8 + 2.5 * pass + rest->cost;
      if (tiered < best.cost) best = {tiered, tier, width};
      if (bucketed < best.cost) best = {bucketed, bucket, width};
    }
    best.left = left;
    from[least] = best;
  }
  ChainChoice choice{{}, from[0].cost};
  const Choice* next = from.data();
  for (; next->width > 0 && choice.chain.size() < tiers_max; next += next->values_taken()) {
    choice.chain.push_back({next->kind, next->width});
  }
  choice.chain.push_back({next->kind == raw ? raw : bits});
  return choice;
}

/// What a trial step makes of each stream, back to back.
class Outputs {
 public:
  explicit Outputs(size_t most_bytes) { bytes_.reserve(most_bytes); }

  uint8_t* next() { return bytes_.data() + bytes_.size(); }
  void add(size_t size) { streams_.emplace_back(bytes_.extend(size), size); }
  size_t size() const { return bytes_.size(); }
  std::span<const Bytes> streams() const { return streams_; }

 private:
  Buffer bytes_;
  std::vector<Bytes> streams_;
};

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
    if (try_bits() == 0 || (depth_ < depth_max && try_trim())) return std::move(best_);
    const std::array<double, 256> counts = count_bytes(streams_, total_);
    try_tiers(counts);
    if (depth_ < depth_max && total_ >= 16 * streams_.size()) {
      try_groups();
      if (counts[0] > static_cast<double>(total_) / 8) try_coded_flags();
      if (depth_ > 0) try_delta();
    }
    if (prices_.codec != Codec::none && (depth_ < depth_max || prices_.codec == Codec::zstd)) try_codec();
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

  /// The best chain of tiers and buckets alone, which have no side chains.
  ChainChoice simple_chain(const Outputs& outputs) const {
    return ChainSearch(outputs.streams(), prices_, depth_max).run();
  }

  /// Offers `first` with `side` as its side chain.
  void offer(Step first, ChainChoice side, double cost, ChainChoice rest) {
    if (side.chain[0].kind != raw) first.side = std::move(side.chain);
    offer(std::move(first), cost + side.cost, std::move(rest));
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

  void try_tiers(const std::array<double, 256>& counts) {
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
    Outputs widths(total_ / 8 + streams_.size());
    Outputs tops(total_ / 8 + streams_.size());
    Outputs lower(total_ + 8);
    double cost = 2.5 * pass();
    for (const Bytes stream : streams_) {
      const GroupSizes sizes =
          kernels_.pack_groups(stream.data(), stream.size(), widths.next(), tops.next(), lower.next());
      widths.add((stream.size() + 7) / 8);
      tops.add(sizes.tops);
      cost += static_cast<double>(sizes.lower);
    }
    if (cost + 0.6 * static_cast<double>(tops.size()) >= best_.cost) return;
    offer({groups}, simple_chain(tops), cost, ChainSearch(widths.streams(), prices_, depth_ + 1).run());
  }

  /// Where zeros lie together, the bytes of a one-bit tier can be coded in turn.
  void try_coded_flags() {
    Outputs flags(total_ / 8 + streams_.size());
    Outputs others(total_);
    for (const Bytes stream : streams_) {
      others.add(kernels_.pack_bits(1, stream.data(), stream.size(), flags.next(), others.next()));
      flags.add((stream.size() + 7) / 8);
    }
    ChainChoice side = simple_chain(flags);
    if (side.cost < 0.9 * static_cast<double>(flags.size()))
      offer({tier, 1}, std::move(side), pass(), simple_chain(others));
  }

  void try_delta() {
    Outputs differences(total_);
    for (const Bytes stream : streams_) {
      kernels_.lanes(1).delta(1, stream.data(), stream.size(), differences.next());
      differences.add(stream.size());
    }
    offer({delta}, 2 * pass(), simple_chain(differences));
  }

  void try_codec() {
    if (const auto cost = codec_cost(streams_, prices_, best_.cost))
      offer({prices_.codec == Codec::zstd ? zstd : snappy}, *cost);
  }

  const Kernels& kernels_ = kernels();
  const Prices& prices_;
  int depth_;
  std::vector<Bytes> streams_;
  size_t total_ = 0;
  ChainChoice best_;
};

}  // namespace

std::optional<double> codec_cost(std::span<const Bytes> streams, const Prices& prices, double limit) {
  double total = 0;
  for (const Bytes stream : streams) total += static_cast<double>(stream.size());
  // Rough times, in nanoseconds: to start, for each byte given back, and for each byte read.
  const double start_ns = prices.codec == Codec::zstd ? 1000 : 50;
  const double fixed = prices.bytes_per_ns * (start_ns * static_cast<double>(streams.size()) + 0.1 * total);
  const double per_byte = 1 + 1.5 * prices.bytes_per_ns;
  Buffer out;
  double tried = 0;
  double cost = fixed;
  for (const Bytes stream : streams) {
    if (fixed >= limit || (tried >= total / 8 && cost > limit * (1.3 - 0.3 * tried / total))) return std::nullopt;
    put_compressed(prices.codec, stream, out);
    tried += static_cast<double>(stream.size());
    cost = fixed + per_byte * static_cast<double>(out.size()) * total / tried;
  }
  return cost;
}

ChainChoice search_chain(std::span<const Bytes> streams, const Prices& prices) {
  return ChainSearch(streams, prices, 0).run();
}

}  // namespace tensorstash::filters
