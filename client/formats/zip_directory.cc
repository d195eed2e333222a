#include "client/formats/zip_directory.h"

#include "codec/fail.h"
#include "codec/limits.h"

namespace tensorstash::formats {
namespace {

/// Leaves room for the folders and the extra files that archivers add.
constexpr uint64_t members_max = 4 * limits::nodes;
constexpr uint64_t comment_bytes_max = 0xffff;
/// In place of a number that a zip64 record has.
constexpr uint32_t see_zip64 = 0xffff'ffff;
constexpr uint16_t zip64_extra_id = 1;
constexpr uint16_t encrypted_flag = 1;
constexpr uint16_t method_stored = 0;
constexpr uint16_t method_deflate = 8;

// The records, as PKWARE's APPNOTE.TXT lays them out.
#pragma pack(push, 1)
struct End {
  static constexpr std::string_view magic = zip_end_magic;
  uint32_t signature;
  uint16_t disk, directory_disk, disk_members, members;
  uint32_t directory_bytes, directory_offset;
  uint16_t comment_bytes;
};
struct Zip64Locator {
  static constexpr std::string_view magic = "PK\x06\x07";
  uint32_t signature, disk;
  uint64_t end_offset;
  uint32_t disks;
};
struct Zip64End {
  static constexpr std::string_view magic = "PK\x06\x06";
  uint32_t signature;
  uint64_t record_bytes;
  uint16_t made_by, version;
  uint32_t disk, directory_disk;
  uint64_t disk_members, members, directory_bytes, directory_offset;
};
struct MemberFacts {
  uint16_t version, flags, method, time, date;
  uint32_t crc, stored_bytes, size_bytes;
  uint16_t name_bytes, extra_bytes;
};
struct DirectoryEntry {
  static constexpr std::string_view magic = "PK\x01\x02";
  uint32_t signature;
  uint16_t made_by;
  MemberFacts facts;
  uint16_t comment_bytes, disk, internal_attributes;
  uint32_t external_attributes, header_offset;
};
struct LocalHeader {
  static constexpr std::string_view magic = zip_member_magic;
  uint32_t signature;
  MemberFacts facts;
};
#pragma pack(pop)

template <typename Record>
Record take_record(Input& in) {
  in.mark();
  const Bytes bytes = in.take(sizeof(Record));
  if (!text_of(bytes).starts_with(Record::magic)) fail(Code::data_loss, "a record of the zip file is damaged");
  return load<Record>(bytes.data());
}

template <typename Record>
Record record_at(InputFile& file, uint64_t offset) {
  Input in(file, Compression::none, offset);
  return take_record<Record>(in);
}

Zip64End read_end(InputFile& file) {
  const uint64_t start = file.size() - std::min(file.size(), sizeof(Zip64Locator) + sizeof(End) + comment_bytes_max);
  Input in(file, Compression::none, start);
  const std::string_view tail = text_of(in.take(file.size() - start));
  const size_t at =
      tail.size() < sizeof(End) ? std::string_view::npos : tail.rfind(End::magic, tail.size() - sizeof(End));
  file.mark(file.size());
  if (at == std::string_view::npos) {
    fail(Code::data_loss, "the file does not end with a zip directory, so it is cut short or is no .npz file");
  }
  if (at >= sizeof(Zip64Locator) && tail.substr(at - sizeof(Zip64Locator)).starts_with(Zip64Locator::magic)) {
    return record_at<Zip64End>(file, record_at<Zip64Locator>(file, start + at - sizeof(Zip64Locator)).end_offset);
  }
  const auto end = record_at<End>(file, start + at);
  return {.members = end.members, .directory_bytes = end.directory_bytes, .directory_offset = end.directory_offset};
}

Bytes zip64_numbers_in(Bytes extras) {
  for (ByteReader in(extras); in.remaining() >= 2 * sizeof(uint16_t);) {
    const auto id = in.fixed<uint16_t>();
    const Bytes content = in.take(in.fixed<uint16_t>());
    if (id == zip64_extra_id) return content;
  }
  return {};
}

ZipMember take_member(InputFile& file, Input& directory) {
  const auto entry = take_record<DirectoryEntry>(directory);
  const MemberFacts facts = entry.facts;
  ZipMember member{.name = std::string(text_of(directory.take(facts.name_bytes)))};
  if ((facts.flags & encrypted_flag) != 0 || (facts.method != method_stored && facts.method != method_deflate)) {
    fail(Code::unimplemented, "{} is encrypted, or compressed otherwise than with deflate", quote(member.name));
  }
  ByteReader zip64(zip64_numbers_in(directory.take(facts.extra_bytes)));
  const auto widened = [&](uint32_t number) { return number == see_zip64 ? zip64.fixed<uint64_t>() : number; };
  member.size_bytes = widened(facts.size_bytes);
  const uint64_t stored_bytes = widened(facts.stored_bytes);
  const uint64_t header_offset = widened(entry.header_offset);
  directory.skip(entry.comment_bytes);

  Input in(file, Compression::none, header_offset);
  const MemberFacts local = take_record<LocalHeader>(in).facts;
  if (text_of(in.take(local.name_bytes)) != member.name || local.method != facts.method ||
      (facts.method == method_stored && stored_bytes != member.size_bytes)) {
    fail(Code::data_loss, "the zip directory disagrees with the header of {}", quote(member.name));
  }
  member.place = {header_offset + in.position() + local.extra_bytes, stored_bytes,
                  facts.method == method_stored ? Compression::none : Compression::deflate, uint32_t{facts.crc}};
  return member;
}

}  // namespace

std::vector<ZipMember> read_zip_directory(InputFile& file) {
  const Zip64End end = read_end(file);
  const uint64_t count = end.members;
  if (count > members_max) fail(Code::out_of_range, "{} members are over the limit of {}", count, members_max);
  Input directory(file, Compression::none, end.directory_offset, uint64_t{end.directory_bytes});
  std::vector<ZipMember> members;
  while (members.size() < count) members.push_back(take_member(file, directory));
  directory.mark();
  if (!directory.at_end())
    fail(Code::data_loss, "the zip directory has more than the {} members that it declares", count);
  return members;
}

}  // namespace tensorstash::formats
