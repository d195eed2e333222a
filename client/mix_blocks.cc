#include "client/mix_blocks.h"

#include <algorithm>
#include <map>

#include "client/block_order.h"
#include "codec/limits.h"

// Every number and every rounding in this file is part of the order.
namespace tensorstash {
namespace {

template <typename Result>
std::vector<Result> each(const std::vector<View>& views, Result (View::*get)() const) {
  std::vector<Result> results;
  results.reserve(views.size());
  for (const View& view : views) results.push_back((view.*get)());
  return results;
}

/// What is drawn from one cycle of one source, and where it belongs.
struct Drawn {
  std::vector<size_t> rows;
  std::vector<uint64_t> positions;
};

}  // namespace

MixBlocks::MixBlocks(const Mixture& mixture, std::vector<View> sources)
    : sources_(std::move(sources)),
      unrolled_sources_(each(sources_, &View::unrolled)),
      unrolled_(mixture, each(unrolled_sources_, &View::size)) {}

/// Blocks only choose the part that an epoch takes, which the lanes then shuffle. So they are as large as leaves that
/// part spread over 16 places, or over up to 1,024 where each is still worth a download.
uint64_t MixBlocks::block_of(size_t source) const {
  const uint64_t length = sources_[source].size();
  const uint64_t part = unrolled_.mixture().count(source) % length;
  if (part == 0) return length;
  const uint64_t worthwhile = 4 * limits::MiB / sources_[source].stored_order_bytes();
  return std::max<uint64_t>(std::clamp(worthwhile, part / 1024, part / 16), 1);
}

std::vector<uint64_t> MixBlocks::stored_order(std::vector<uint64_t> positions, uint64_t epoch) const {
  const Mixture& mixture = unrolled_.mixture();
  // Gathered first, as a source may have to ask the daemon.
  std::map<std::pair<size_t, uint64_t>, Drawn> by_cycle;
  for (size_t row = 0; row < positions.size();) {
    const Mixture::Draw turn = mixture.turn_at(positions[row], epoch);
    const uint64_t length = sources_[turn.source].size();
    const uint64_t most = std::min(length - turn.index, mixture.start(turn.source + 1) - positions[row]);
    Drawn& drawn = by_cycle[{turn.source, turn.cycle}];
    const size_t first = row;
    do {
      drawn.rows.push_back(row++);
    } while (row < positions.size() && row - first < most && positions[row] == positions[row - 1] + 1);
    Blocks::of(length, block_of(turn.source), mixture.seed(turn.source), turn.cycle)
        .append(turn.index, row - first, drawn.positions);
  }
  for (auto& [key, drawn] : by_cycle) {
    const auto [source, cycle] = key;
    const std::vector<uint64_t> indices = sources_[source].stored_order(std::move(drawn.positions), cycle);
    for (size_t i = 0; i < indices.size(); ++i) {
      positions[drawn.rows[i]] = unrolled_.index_of({source, indices[i], cycle}, epoch);
    }
  }
  return positions;
}

uint64_t MixBlocks::stored_order_bytes() const {
  const Mixture& mixture = unrolled_.mixture();
  __uint128_t total = 0;
  for (size_t i = 0; i < sources_.size(); ++i)
    total += __uint128_t{sources_[i].stored_order_bytes()} * mixture.count(i);
  return mixture.size() == 0 ? 1 : static_cast<uint64_t>(total / mixture.size());
}

View::Origin MixBlocks::unrolled_origin_of(uint64_t index, uint64_t epoch) const {
  const Mixture::Draw draw = unrolled_.draw(index, epoch);
  return unrolled_sources_[draw.source].origin_of(draw.index, draw.cycle);
}

}  // namespace tensorstash
