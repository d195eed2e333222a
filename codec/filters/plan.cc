#include "codec/filters/plan.h"

#include "codec/fail.h"
#include "codec/filters/table.h"

namespace tensorstash {
namespace {

using namespace filters;
using MapKind = ValueMap::Kind;
using StepKind = Step::Kind;

template <typename Small>
void put_byte(Small value, Buffer& out) {
  out.put_fixed(static_cast<uint8_t>(value));
}

template <typename Small>
Small take_byte(ByteReader& in, Small most, const char* what) {
  const auto value = in.fixed<uint8_t>();
  if (value > static_cast<uint8_t>(most)) fail(Code::data_loss, "{} cannot be {}", what, value);
  return static_cast<Small>(value);
}

bool has_base(const ValueMap& map) { return map.kind == MapKind::narrow || map.is_scaled(); }
bool has_axis(const ValueMap& map) { return map.kind == MapKind::table || map.kind == MapKind::own_table; }

bool is_valid(const ValueMap& map) {
  if (!std::has_single_bit(map.value_bytes) || !std::has_single_bit(map.lane_bytes)) return false;
  if (map.kind == MapKind::identity) return map.lane_bytes == map.value_bytes;
  if (map.is_scaled()) {
    return map.value_bytes >= 4 && map.lane_bytes <= 4 && is_valid_factor(map.factor);
  }
  return map.lane_bytes < map.value_bytes && (map.kind == MapKind::narrow || map.lane_bytes == 1);
}

void write_map(const ValueMap& map, Buffer& out) {
  put_byte(map.kind, out);
  put_byte(map.value_bytes, out);
  put_byte(map.lane_bytes, out);
  if (has_base(map)) out.put_fixed(map.base);
  if (map.is_scaled()) out.put_fixed(map.factor);
  if (has_axis(map)) put_byte(map.channel_axis, out);
  if (map.kind == MapKind::table) map.table->table().write(out);
}

ValueMap read_map(ByteReader& in) {
  ValueMap map;
  map.kind = take_byte(in, MapKind::own_table, "a value filter");
  map.value_bytes = take_byte<uint8_t>(in, lane_bytes_max, "a value's size");
  map.lane_bytes = take_byte<uint8_t>(in, lane_bytes_max, "a lane's size");
  if (has_base(map)) map.base = in.fixed<int64_t>();
  if (map.is_scaled()) map.factor = in.fixed<double>();
  if (has_axis(map)) map.channel_axis = in.fixed<uint8_t>();
  if (!is_valid(map)) fail(Code::data_loss, "a value filter has impossible sizes or an impossible factor");
  if (map.kind == MapKind::table) {
    Table table;
    table.read(map.value_bytes, in);
    map.table = std::make_shared<SharedTable>(std::move(table));
  }
  return map;
}

Prediction read_prediction(ByteReader& in) {
  const bool planar = take_byte(in, true, "the planar flag");
  const Fold fold = take_byte(in, Fold::rotate, "a fold");
  const Bytes deltas = in.take(in.varint(Prediction::deltas_max, "the number of deltas"));
  return {planar, {deltas.begin(), deltas.end()}, fold};
}

void write_chain(const Chain& chain, bool is_side, Buffer& out) {
  if (chain.empty()) put_byte(StepKind::raw, out);
  for (const Step& step : chain) {
    put_byte(step.kind, out);
    if (step.has_width()) put_byte(step.width, out);
    if (step.has_side() && !is_side) write_chain(step.side, true, out);
    if (step.kind != StepKind::rank) continue;
    size_t leading = step.symbols.size() - 1;
    while (leading > 0 && step.symbols[leading - 1] < step.symbols[leading]) --leading;
    out.put_sized({step.symbols.data(), leading});
  }
}

Chain read_chain(ByteReader& in, bool is_side) {
  Chain chain;
  while (chain.empty() || !chain.back().is_last()) {
    if (chain.size() == steps_max) fail(Code::data_loss, "a chain of filters has more than {} steps", steps_max);
    Step& step = chain.emplace_back(Step{take_byte(in, StepKind::zstd, "a byte filter")});
    if (step.has_width()) {
      step.width = take_byte<uint8_t>(in, 7, "a filter's width");
      if (step.width == 0) fail(Code::data_loss, "a filter's width cannot be 0");
    }
    if (step.has_side() && !is_side) step.side = read_chain(in, true);
    if (step.kind == StepKind::rank) step = Step::ranking(in.take(in.varint(255, "the number of ranked bytes")));
  }
  if (is_side && chain[0].kind == StepKind::raw) chain.clear();
  return chain;
}

bool uses(const Chain& chain, StepKind kind) {
  return std::ranges::any_of(chain, [&](const Step& step) { return step.kind == kind || uses(step.side, kind); });
}

}  // namespace

void serialize_plan(const Plan& plan, Buffer& out) {
  write_map(plan.map, out);
  put_byte(plan.lane_codec, out);
  if (plan.lane_codec != Codec::none) return;
  put_byte(plan.prediction.planar, out);
  put_byte(plan.prediction.fold, out);
  out.put_sized(plan.prediction.deltas);
  for (const Chain& chain : plan.chains) write_chain(chain, false, out);
}

std::shared_ptr<const Plan> parse_plan(Bytes bytes) {
  ByteReader in(bytes);
  auto plan = std::make_shared<Plan>();
  plan->map = read_map(in);
  // Without a map, whole lanes through a codec are what a part with no plan gets.
  plan->lane_codec = take_byte(in, plan->map.kind == MapKind::identity ? Codec::none : Codec::zstd, "the lanes' codec");
  if (plan->lane_codec == Codec::none) {
    plan->prediction = read_prediction(in);
    while (plan->chains.size() < plan->map.lane_bytes) plan->chains.push_back(read_chain(in, false));
  }
  in.expect_end("a list of filters");
  return plan;
}

std::string describe_plan(const Plan& plan) {
  constexpr std::array map_names = {"", "narrow", "scale", "scale", "table", "own-table"};
  std::string text = map_names[static_cast<size_t>(plan.map.kind)];
  const auto add = [&](bool used, const char* name) {
    if (used) text.append(text.empty() ? "" : "+").append(name);
  };
  const auto any = [&](auto... kinds) {
    return std::ranges::any_of(plan.chains, [&](const Chain& chain) { return (uses(chain, kinds) || ...); });
  };
  add(plan.prediction.planar, "planar");
  add(!plan.prediction.deltas.empty(), "delta");
  add(plan.chains.size() > 1, "byteplanes");
  add(any(StepKind::trim), "trim");
  add(any(StepKind::tier, StepKind::bucket, StepKind::groups, StepKind::bits), "bitpack");
  add(any(StepKind::snappy) || plan.lane_codec == Codec::snappy, "snappy");
  add(any(StepKind::zstd) || plan.lane_codec == Codec::zstd, "zstd");
  return text.empty() ? "raw" : text;
}

}  // namespace tensorstash
