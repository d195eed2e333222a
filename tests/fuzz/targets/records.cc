// Input: a segment. Its records are found both by a scan and through its table of contents, and then decoded.
#include "codec/segment_format.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/store/support/planned_samples.h"

namespace tensorstash::fuzz {
namespace {

constexpr uint64_t salt = 1;
/// A few bytes may rightly stand for gigabytes, which would only slow the search.
constexpr uint64_t decoded_bytes_max = 2'000'000;

/// Decodes the selected chunks both ways.
void decode(const RecordSet& set, uint64_t& decoded_bytes) {
  const RecordSet::Record& record = set.records()[0];
  const std::vector<Field>& fields = set.schemas()[record.schema]->fields();
  for (const Field& field : fields) decoded_bytes += field.size_bytes(set.extents().data());
  if (decoded_bytes > decoded_bytes_max) return;
  test::decode(set, record);
  std::vector<std::vector<uint8_t>> values;
  std::vector<uint8_t*> starts;
  for (const Field& field : fields) {
    values.emplace_back(field.size_bytes(set.extents().data()));
    starts.push_back(starts.size() % 3 == 1 ? nullptr : values.back().data());
  }
  for (const RecordSet::Chunk& chunk : set.chunks()) set.decode(chunk, starts.data());
  for (size_t i = 0; i < fields.size(); ++i) {
    if (is_string(fields[i].dtype)) strings_of({fields[i].dtype, fields[i].shape(set.extents().data()), values[i]});
  }
}

bool run(Bytes input) {
  if (input.size() < segment_header_bytes + segment_trailer_bytes) return false;
  const Padded padded(input);
  const Bytes segment = padded.bytes();
  ByteReader trailer(segment.last(segment_trailer_bytes));
  const uint64_t records_end = std::min(trailer.fixed<uint64_t>(), segment.size());
  const uint64_t definitions_end = std::min(trailer.fixed<uint64_t>(), segment.size());

  std::map<uint64_t, uint64_t> index_at;
  const RecordVisitor note = [&](uint64_t index, uint64_t head) { index_at[head] = index; };
  Buffer entries;
  bool sound = scan_segment(segment.first(records_end), salt, note, entries);
  require(are_sound_definitions(entries.bytes(), salt), "a scan has kept what is no definition");
  sound &= survives([&] { Contents::read(segment.subspan(definitions_end), salt, note); });

  const Definitions definitions(salt, entries.bytes());
  uint64_t decoded_bytes = 0;
  RecordSet set;
  for (const auto& place : index_at) {
    set.reset(place.second % 2 == 0 ? Selection() : Selection{std::vector<std::string>{"x", "0/y"}, {{-1, 1, {}, -2}}});
    sound &= survives([&] {
      set.add_stored(place.second, 0, segment, place.first, definitions);
      decode(set, decoded_bytes);
    });
  }
  return sound && !index_at.empty();
}

std::string segment_of(const test::Elements& elements, Codec codec, const Plan* plan = nullptr) {
  const Buffer payload = test::frame_of(elements);
  RawFrame raw;
  FrameParser().parse(payload.bytes(), raw);
  Catalog catalog(salt, codec, false);
  EncodedFrame frame;
  plan != nullptr ? test::encode_with_plan(raw, *plan, catalog, frame) : encode_frame(raw, catalog, frame);

  Buffer segment;
  put_segment_header(salt, segment);
  for (const uint32_t id : frame.definitions) segment.put(catalog.entry(id));
  Contents contents;
  for (const EncodedFrame::Record& record : frame.records) contents.add(record.index, segment.size() + record.head);
  segment.put(frame.bytes.bytes());
  const size_t end = segment.size();
  contents.put({}, salt, segment);
  put_segment_trailer(end, end, segment);
  return std::string(text_of(segment.bytes()));
}

std::vector<std::string> seeds() {
  Buffer words;
  put_strings(std::array<std::string_view, 2>{"one", "two"}, words);
  const test::Element strings = test::dict_of({{"x", {DType::text, {2}, std::string(text_of(words.bytes()))}}});
  std::vector<std::string> all = {segment_of({{0, strings}, {1, test::small_element(3)}}, Codec::none)};
  for (const Codec codec : {Codec::snappy, Codec::zstd}) {
    all.push_back(segment_of({{0, test::large_element(1)}, {3, test::large_element(2)}}, codec));
  }
  for (const test::PlannedSample& sample : test::planned_samples(9, 11)) {
    all.push_back(segment_of({{0, test::dict_of({{"x", sample.leaf}})}}, Codec::snappy, &sample.plan));
  }
  return all;
}

}  // namespace

const Target records = {"records", run, seeds};

}  // namespace tensorstash::fuzz
