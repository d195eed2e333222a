// Input: a byte of options, then a writer's frames, each after its length. Whatever the parser takes must come back
// from the encoder and the decoder as it went in.
#include "tests/fuzz/targets/targets.h"
#include "tests/store/support/planned_samples.h"

namespace tensorstash::fuzz {
namespace {

using test::Element;

constexpr uint64_t salt = 1;

/// Lays out frames as a segment does, and reads each element back as soon as it is whole.
class RoundTrip {
 public:
  explicit RoundTrip(uint8_t options) : catalog_(salt, static_cast<Codec>(options % 3), options % 6 >= 3) {}

  void add(const RawFrame& frame) {
    if (frame.elements.empty()) return;
    encode_frame(frame, catalog_, encoded_);
    summary_.merge(encoded_.summary);
    for (const uint32_t id : encoded_.definitions) entries_.put(catalog_.entry(id));
    segment_.put(encoded_.bytes.bytes());
    if (const auto& piece = encoded_.piece) {
      chunk_sizes_.insert(chunk_sizes_.end(), piece->chunk_sizes.begin(), piece->chunk_sizes.end());
      if (!piece->metadata.empty()) {
        encoded_.records.push_back({piece->index, segment_.size()});
        put_large_record(piece->metadata.bytes(), std::exchange(chunk_sizes_, {}), 0, salt, segment_);
      }
    }

    const Definitions definitions(salt, entries_.bytes());
    for (size_t i = 0; i < frame.elements.size(); ++i) {
      const RawFrame::Element& raw = frame.elements[i];
      size_t bytes = 0;
      for (size_t chunk = raw.first_chunk; chunk < raw.end_chunk; ++chunk) bytes += frame.chunks[chunk].size_bytes;
      data_ += text_of({raw.data, bytes});
      if (!raw.ends) return;
      const Schema& schema = *frame.schemas[raw.schema];
      const uint64_t* extents = frame.extents.data() + raw.first_extent;
      const Element sent{std::string(text_of(schema.serialized())),
                         {extents, extents + schema.extent_count()},
                         std::exchange(data_, {})};
      RecordSet set;
      set.add_stored(raw.index, 0, segment_.bytes(), encoded_.records.at(i).head, definitions);
      require(test::decode(set, set.records()[0]) == sent, "an element has changed");
      ++elements_;
      raw_bytes_ += raw.raw_bytes;
    }
    segment_.clear();
    entries_.clear();
    check_summary();
  }

 private:
  void check_summary() const {
    Buffer serialized;
    summary_.serialize(serialized);
    const Summary parsed = Summary::parse(serialized.bytes());
    require(parsed.elements == elements_ && parsed.total_raw_bytes() == raw_bytes_, "the summary is wrong");
  }

  Catalog catalog_;
  EncodedFrame encoded_;
  Buffer segment_;
  Buffer entries_;
  std::vector<uint32_t> chunk_sizes_;
  std::string data_;
  Summary summary_;
  uint64_t elements_ = 0;
  uint64_t raw_bytes_ = 0;
};

bool run(Bytes input) {
  if (input.empty()) return false;
  RoundTrip trip(input[0]);
  FrameParser parser;
  RawFrame raw;
  for (ByteReader in(input.subspan(1)); in.remaining() > sizeof(uint16_t);) {
    const size_t size = in.fixed<uint16_t>();
    const Padded frame(in.take(std::min(size, in.remaining())));
    bool refused = false;
    try {
      parser.parse(frame.bytes(), raw);
    } catch (const Error& error) {
      if (error.code() != Code::invalid_argument && error.code() != Code::out_of_range) throw;
      refused = true;
    }
    trip.add(raw);
    if (refused) return false;
  }
  return !parser.in_element();
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  const auto add = [&](uint8_t options, std::span<const Buffer> payloads) {
    Buffer input;
    input.put_fixed(options);
    for (const Buffer& payload : payloads) {
      input.put_fixed(static_cast<uint16_t>(payload.size()));
      input.put(payload.bytes());
    }
    all.emplace_back(text_of(input.bytes()));
  };
  const Element text = test::dict_of({{"x", {DType::text, {}, "text", Form::builtin}}, {"y", {.form = Form::builtin}}});
  for (uint8_t options = 0; options < 6; ++options) {
    add(options, test::pieces_of(0, test::large_element(options)));
    add(options, std::array{test::frame_of({{0, test::small_element(5)}, {1, test::small_element(9)}}),
                            test::frame_of({{2, text}})});
  }
  for (const test::PlannedSample& sample : test::planned_samples(5, 7)) {
    add(4, std::array{test::frame_of({{0, test::dict_of({{"x", sample.leaf}})}})});
  }
  return all;
}

}  // namespace

const Target frames = {"frames", run, seeds};

}  // namespace tensorstash::fuzz
