// Input: a byte of options. If it is odd, a TensorFlow model follows, which swapping twice must give back. Otherwise
// sparse checks follow and then a writer's frames, each after its length, and the checker must agree with a plain
// reading of the rules.
#include "codec/byte_order.h"
#include "codec/checker.h"
#include "codec/frame_runs.h"
#include "codec/tensorflow/saved_model.h"
#include "codec/tensorflow/types.h"
#include "codec/tensorflow/wire.h"
#include "tests/fuzz/targets/targets.h"

namespace tensorstash::fuzz {
namespace {

constexpr uint8_t model_option = 1;
constexpr uint8_t top_level_option = 2;
constexpr uint8_t big_endian_option = 2;

template <typename Action>
bool passes(Action action) try {
  action();
  return true;
} catch (const Error&) {
  return false;
}

bool run_model(Bytes original, bool top_level) {
  std::vector<uint8_t> model(original.begin(), original.end());
  uint64_t count = 0;
  const bool sound = passes([&] { count = tf::swap_constants(model, top_level); });
  if (count > 0) require(tf::swap_constants(model, top_level) == count, "a swap has changed the model's structure");
  require(std::ranges::equal(model, original), "the model is not as it was");
  return sound;
}

using Numbers = std::vector<int64_t>;

std::optional<Numbers> numbers_in(const Tensor* field, bool big_endian) {
  if (field == nullptr || (field->dtype != DType::int32 && field->dtype != DType::int64)) return std::nullopt;
  Numbers numbers;
  for (ByteReader in(field->data); !in.empty();) {
    const Bytes value = in.take(item_bytes(field->dtype));
    std::array<uint8_t, 8> little{};
    big_endian ? std::reverse_copy(value.begin(), value.end(), little.begin())
               : std::copy(value.begin(), value.end(), little.begin());
    numbers.push_back(value.size() == 4 ? load<int32_t>(little.data()) : load<int64_t>(little.data()));
  }
  return numbers;
}

bool obeys(const SparseCheck& check, const Schema& schema, std::span<const Tensor> fields, bool big_endian) {
  const auto find = [&](const std::string& path) {
    const std::optional<size_t> position = schema.find_field(path);
    return position ? &fields[*position] : nullptr;
  };
  const std::optional<Numbers> indices = numbers_in(find(check.indices), big_endian);
  const std::optional<Numbers> bags = numbers_in(find(check.bags), big_endian);
  if (!indices || !bags) return false;
  const auto count = static_cast<int64_t>(indices->size());
  if (check.weights) {
    const Tensor* const weights = find(*check.weights);
    if (weights == nullptr || !is_numeric(weights->dtype) || checked_size(weights->shape, 1) != indices->size())
      return false;
  }
  const auto is_outside = [&](int64_t index) { return index < 0 || index >= static_cast<int64_t>(check.table_height); };
  if (std::ranges::any_of(*indices, is_outside)) return false;
  if (bags->empty()) return count == 0;
  if (check.kind == SparseCheck::Kind::sparse_lengths_sum) {
    __int128_t sum = 0;
    for (const int64_t length : *bags) sum += length;
    return std::ranges::min(*bags) >= 0 && sum == count;
  }
  const int64_t last = bags->back();
  return bags->front() == 0 && std::ranges::is_sorted(*bags) &&
         (last == 0 || (check.include_last_offset ? last == count : last <= count));
}

/// Checks each element as the daemon does, piece by piece, and then whole, as a writer does.
class Comparison {
 public:
  Comparison(const std::vector<SparseCheck>& checks, bool big_endian)
      : checks_(checks), big_endian_(big_endian), daemon_(checks), writer_(checks, 100, big_endian) {}

  bool add(const RawFrame& frame, const RawFrame::Element& element, MutableBytes payload) {
    size_t size = 0;
    for (size_t chunk = element.first_chunk; chunk < element.end_chunk; ++chunk) size += frame.chunks[chunk].size_bytes;
    data_ += text_of({element.data, size});
    if (big_endian_ && !passes([&] { swap_element(frame, element, payload); })) return false;
    daemon_passes_ = daemon_passes_ && passes([&] { daemon_.check(frame, element); });
    if (!element.ends) return true;

    const std::shared_ptr<const Schema>& schema = frame.schemas[element.schema];
    const uint64_t* const extents = frame.extents.data() + element.first_extent;
    std::vector<Tensor> fields;
    ByteReader in(bytes_of(data_));
    for (const Field& field : schema->fields()) {
      fields.push_back({field.dtype, field.shape(extents), in.take(field.size_bytes(extents))});
    }
    const bool sound =
        std::ranges::all_of(checks_, [&](const auto& check) { return obeys(check, *schema, fields, big_endian_); });
    require(std::exchange(daemon_passes_, true) == sound, "the daemon's verdict is wrong");
    require(passes([&] { writer_.check(schema, element.index, extents, fields); }) == sound,
            "the writer's verdict is wrong");
    data_.clear();
    all_sound = all_sound && sound;
    return true;
  }

  bool all_sound = true;

 private:
  const std::vector<SparseCheck>& checks_;
  const bool big_endian_;
  Checker daemon_;
  Checker writer_;
  std::string data_;
  bool daemon_passes_ = true;
};

bool run_checks(ByteReader in, bool big_endian) {
  std::vector<SparseCheck> checks;
  if (!passes([&] { checks = parse_checks(in.sized()); })) return false;
  require(parse_checks(bytes_of(serialize_checks(checks))) == checks, "the checks have changed");
  Comparison comparison(checks, big_endian);
  FrameParser parser;
  while (!in.empty()) {
    std::vector<uint8_t> payload;
    RawFrame frame;
    const bool whole = passes([&] {
      const Bytes sent = in.sized();
      payload.assign(sent.begin(), sent.end());
      parser.parse(payload, frame);
    });
    for (const RawFrame::Element& element : frame.elements) {
      if (!comparison.add(frame, element, payload)) return false;
    }
    if (!whole) return false;
  }
  return comparison.all_sound;
}

bool run(Bytes input) {
  if (input.empty()) return false;
  if ((input[0] & model_option) != 0) return run_model(input.subspan(1), (input[0] & top_level_option) != 0);
  return run_checks(ByteReader(input.subspan(1)), (input[0] & big_endian_option) != 0);
}

std::string field(uint64_t number, const std::string& payload) {
  Buffer out;
  tf::put_sized(number, bytes_of(payload), out);
  return std::string(text_of(out.bytes()));
}

std::string constant(DType dtype) {
  Buffer tensor;
  tf::put_integer(1, tf::find_type(dtype)->number, tensor);
  tf::put_shape(2, std::array<uint64_t, 2>{2, 2}, tensor);
  tf::put_sized(4, bytes_of(std::string(4 * item_bytes(dtype) - 1, 'a') + 'b'), tensor);
  const std::string value = field(8, std::string(text_of(tensor.bytes())));
  return field(2, "Const") + field(5, field(1, "value") + field(2, value));
}

/// The element {"bags": ..., "sparse": {"ids": ...}}, in a frame for each chunk.
std::string checks_seed(uint8_t options, SparseCheck::Kind kind, DType dtype, uint64_t count) {
  Buffer out;
  out.put_fixed(options);
  out.put_sized(bytes_of(serialize_checks(std::array{SparseCheck{kind, "sparse/ids", "bags", "bags", 100}})));
  SchemaBuilder builder;
  builder.open(NodeKind::dict, 2);
  builder.key("bags");
  builder.leaf(Form::array, dtype, 1);
  builder.key("sparse");
  builder.open(NodeKind::dict, 1);
  builder.key("ids");
  builder.leaf(Form::array, dtype, 1);
  const auto schema = std::make_shared<const Schema>(builder.serialized());
  const std::array extents = {count, count * item_bytes(dtype), count, count * item_bytes(dtype)};

  Buffer data;
  const auto put = [&](uint64_t value) { data.put({reinterpret_cast<const uint8_t*>(&value), item_bytes(dtype)}); };
  for (uint64_t i = 0; i < count; ++i) put(kind == SparseCheck::Kind::sparse_lengths_sum ? 1 : i == 0 ? 0 : i + 1);
  for (uint64_t i = 0; i < count; ++i) put(i % 100);
  if ((options & big_endian_option) != 0) swap_bytes(dtype, {data.data(), data.size()});

  std::vector<ChunkSpan> chunks;
  cut_into_chunks(*schema, extents.data(), data.size(), chunks);
  Buffer frame;
  HeaderWriter().put(schema, 0, extents.data(), frame);
  ByteReader rest(data.bytes());
  for (const ChunkSpan& chunk : chunks) {
    frame.put(rest.take(chunk.size_bytes));
    out.put_sized(frame.bytes());
    frame.clear();
  }
  return std::string(text_of(out.bytes()));
}

std::vector<std::string> seeds() {
  const std::string function = field(3, constant(DType::complex64)) + field(3, constant(DType::int16));
  const std::string graph = field(2, field(1, constant(DType::float64)) + field(2, field(1, function)));
  std::vector<std::string> all = {"\1\x08\1" + field(2, graph), "\3" + field(2, graph), "\3" + field(1, "") + graph,
                                  "\1" + graph};
  for (const auto kind : {SparseCheck::Kind::sparse_lengths_sum, SparseCheck::Kind::embedding_bag}) {
    for (const uint8_t options : {uint8_t{0}, big_endian_option}) {
      all.push_back(checks_seed(options, kind, DType::int32, 9));
      all.push_back(checks_seed(options, kind, DType::int64, options == 0 ? 5 : 520));
    }
  }
  return all;
}

}  // namespace

const Target checks = {"checks", run, seeds};

}  // namespace tensorstash::fuzz
