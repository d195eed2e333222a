#include "daemon/store/segment_file.h"

#include <fmt/core.h>

#include "codec/record_set.h"
#include "system/mapping.h"

namespace tensorstash::daemon {
namespace {

/// Gives no bytes where the disk cannot read them, which counts as damage like any other.
std::string read_range(const Fd& file, uint64_t begin, uint64_t end) try {
  return file.read(begin, end - begin);
} catch (const Error&) {
  return {};
}

bool scan(const Fd& file, uint64_t end, uint64_t salt, const RecordVisitor& visit, Buffer& definitions) {
  const Mapping mapping(file, end);
  const MappedReads guard;
  return scan_segment(mapping.bytes(), salt, visit, definitions);
}

bool read_contents(const Fd& file, const Manifest::Segment& segment, const RecordVisitor& visit) {
  const std::string bytes = read_range(file, segment.definitions_end(), segment.size());
  try {
    Contents::read(bytes_of(bytes), segment.salt(), [](uint64_t, uint64_t) {});
  } catch (const Error&) {
    return false;
  }
  Contents::read(bytes_of(bytes), segment.salt(), visit);
  return true;
}

}  // namespace

std::string read_definitions(const Fd& file, const Manifest::Segment& segment) {
  if (!is_closed(segment)) return segment.definitions();
  std::string copy = read_range(file, segment.records_end(), segment.definitions_end());
  const bool whole = copy.size() == segment.definitions_end() - segment.records_end();
  if (whole && are_sound_definitions(bytes_of(copy), segment.salt())) return copy;
  Buffer found;
  scan(
      file, segment.definitions_end(), segment.salt(), [](uint64_t, uint64_t) {}, found);
  return std::string(text_of(found.bytes()));
}

void for_each_record(const Fd& file, const Manifest::Segment& segment, const RecordVisitor& visit) {
  const RecordVisitor shifted = [&](uint64_t index, uint64_t head) { visit(segment.first_index() + index, head); };
  if (is_closed(segment) && read_contents(file, segment, shifted)) return;
  Buffer definitions;
  scan(file, segment.records_end(), segment.salt(), shifted, definitions);
}

bool are_elements_sound(const Fd& file, const Manifest::Segment& segment) try {
  const Definitions definitions(segment.salt(), bytes_of(read_definitions(file, segment)), segment.first_index());
  const Mapping mapping(file, segment.records_end());
  const MappedReads guard;
  RecordSet records;
  uint64_t count = 0;
  for_each_record(file, segment, [&](uint64_t index, uint64_t head) {
    records.reset();
    records.add_stored(index, 0, mapping.bytes(), head, definitions);
    for (const RecordSet::Chunk& chunk : records.chunks()) {
      if (chunk.data == nullptr) continue;
      ByteReader in({chunk.data, chunk.size});
      Entry::take(in, EntryType::chunk)
          .verify(chunk_key(segment.salt(), definitions.stored_index(index), chunk.ordinal));
    }
    ++count;
  });
  return count >= segment.elements();
} catch (const Error& error) {
  if (error.code() != Code::data_loss) throw;
  return false;
}

std::vector<std::string> check_segment(const Fd& file, const Manifest::Segment& segment) {
  std::vector<std::string> problems;
  const auto expect = [&](uint64_t offset, const Buffer& bytes, const char* what) {
    if (read_range(file, offset, offset + bytes.size()) != text_of(bytes.bytes())) {
      problems.push_back(fmt::format("its {} is damaged", what));
    }
  };
  const uint64_t size = size_on_disk(segment);
  if (file.size() < size) return {fmt::format("it has been cut to {} of its {} bytes", file.size(), size)};

  Buffer header;
  put_segment_header(segment.salt(), header);
  expect(0, header, "header");
  Buffer first_copy;
  scan(
      file, segment.records_end(), segment.salt(), [](uint64_t, uint64_t) {}, first_copy);
  if (!is_closed(segment)) {
    if (text_of(first_copy.bytes()) != segment.definitions()) problems.emplace_back("a definition is damaged");
    return problems;
  }
  if (text_of(first_copy.bytes()) != read_range(file, segment.records_end(), segment.definitions_end())) {
    problems.emplace_back("a copy of a definition is damaged");
  }
  if (!read_contents(file, segment, [](uint64_t, uint64_t) {}))
    problems.emplace_back("its table of contents is damaged");
  Buffer trailer;
  put_segment_trailer(segment.records_end(), segment.definitions_end(), trailer);
  expect(segment.size() - trailer.size(), trailer, "trailer");
  return problems;
}

}  // namespace tensorstash::daemon
