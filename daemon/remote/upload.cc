#include "daemon/remote/upload.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "codec/fail.h"
#include "daemon/store/segment_file.h"

namespace tensorstash::daemon {
namespace {

constexpr unsigned uploads_at_once = 8;
constexpr int rounds_max = 3;

[[noreturn]] void fail_damaged(const std::string& name) {
  fail(Code::data_loss, "{} is damaged here, so it is not sent; `tensorstash verify` says more", quote(name));
}

/// The sums go last, so that a piece that has them is whole. `sums_of_sent` may throw to keep them back.
void put_piece(const Location& location, const Piece& piece, Bytes content, const Attempt& attempt,
               const std::function<std::string()>& sums_of_sent) {
  location.objects().put(location.data_folder() + piece.object, content, attempt);
  location.objects().put(location.data_folder() + piece.sums_object(), bytes_of(sums_of_sent()),
                         {attempt.patience, [&](uint64_t /*bytes*/) { attempt.on_progress(content.size()); }});
}

bool is_sound(const Fd& file, const Piece& piece) {
  if (piece.segment != nullptr) return are_elements_sound(file, *piece.segment);
  // An index that was made from damaged segments has gaps, though those segments may be sound in the remote.
  const Mapping mapping(file, piece.file_offset + piece.size);
  const MappedReads guard;
  for (uint64_t offset = piece.file_offset; offset < mapping.bytes().size(); offset += sizeof(uint64_t)) {
    if (!IndexEntry(load<uint64_t>(mapping.bytes().data() + offset)).present()) return false;
  }
  return true;
}

/// Adds to `numbers` the pieces of `manifest` that `other` has too.
void add_shared(const Manifest& manifest, const Manifest& other, std::vector<uint32_t>& numbers) {
  std::unordered_set<std::string> objects;
  for (uint32_t number = 0; number < piece_count(other); ++number) objects.insert(piece_of(other, number).object);
  for (const uint32_t number : numbers) objects.erase(piece_of(manifest, number).object);
  for (uint32_t number = 0; number < piece_count(manifest); ++number) {
    if (objects.contains(piece_of(manifest, number).object)) numbers.push_back(number);
  }
}

}  // namespace

uint64_t Uploader::send(const Version& version, const Manifest& manifest, uint32_t first,
                        const Manifest& suspect) const {
  uint64_t total = 0;
  for (uint32_t number = first; number < piece_count(manifest); ++number) total += piece_of(manifest, number).size;
  uint64_t sent = 0;
  // It looks again in the end, since a cleaning may have come in while this host was suspended.
  for (int round = 0; true; ++round) {
    std::vector<uint32_t> wanted = absent(manifest, first);
    if (round == 0) add_shared(manifest, suspect, wanted);
    if (wanted.empty()) return sent;
    if (round == rounds_max) fail(Code::unavailable, "what is sent to {} does not stay there", quote(location_.url()));
    uint64_t wanted_bytes = 0;
    for (const uint32_t number : wanted) wanted_bytes += piece_of(manifest, number).size;
    sent += wanted_bytes;
    std::atomic<uint64_t> done = total - wanted_bytes;
    watch_.in_parallel(wanted.size(), uploads_at_once, [&](size_t i, const Watch& watch) {
      const Piece piece = piece_of(manifest, wanted[i]);
      const Fd file = version.open_file(piece.file);
      const uint64_t end = piece.file_offset + piece.size;
      if (!file) fail_damaged(manifest.name());
      const MappedReads guard;
      const auto content_of = [&](const Mapping& mapping) {
        if (mapping.bytes().size() < end) fail_damaged(manifest.name());
        return mapping.bytes().subspan(piece.file_offset);
      };
      // A page that fails during the upload is sent as zeros, which only sums from before the check can show.
      const std::string sums = Sums::make(piece, content_of(Mapping(file, end)));
      if (!is_sound(file, piece)) fail_damaged(manifest.name());
      const Mapping mapping(file, end);
      const Bytes content = content_of(mapping);
      uint64_t counted = 0;
      const auto on_progress = [&](uint64_t bytes) {
        watch.check();
        if (bytes > counted) done += bytes - std::exchange(counted, bytes);
        watch.show(done, total);
      };
      put_piece(location_, piece, content, {watch.patience, on_progress}, [&] {
        if (Sums::make(piece, content) != sums) fail_damaged(manifest.name());
        return std::string(sums);
      });
      on_progress(piece.size);
      counters_.remote_sent_bytes += piece.size;
    });
  }
}

void Uploader::send(const Piece& piece, Bytes content) const {
  put_piece(location_, piece, content, watch_.attempt(), [&] { return Sums::make(piece, content); });
  counters_.remote_sent_bytes += content.size();
}

std::vector<uint32_t> Uploader::absent(const Manifest& manifest, uint32_t first) const {
  const std::string folder = location_.data_folder();
  if (first > 0) return absent_one_by_one(manifest, first);
  std::unordered_map<std::string, uint64_t> sizes;
  for (const ObjectStore::Entry& entry : location_.objects().list(folder, watch_.attempt())) {
    sizes.emplace(entry.key.substr(folder.size()), entry.size);
  }
  std::vector<uint32_t> numbers;
  for (uint32_t number = first; number < piece_count(manifest); ++number) {
    const Piece piece = piece_of(manifest, number);
    if (!sizes.contains(piece.sums_object()) || sizes[piece.object] != piece.size) numbers.push_back(number);
  }
  return numbers;
}

/// For a part, since a listing would go through every other host's pieces too.
std::vector<uint32_t> Uploader::absent_one_by_one(const Manifest& manifest, uint32_t first) const {
  std::vector<uint32_t> numbers(piece_count(manifest) - first);
  watch_.in_parallel(numbers.size(), uploads_at_once, [&](size_t i, const Watch& watch) {
    const auto number = static_cast<uint32_t>(first + i);
    const std::string key = location_.data_folder() + piece_of(manifest, number).sums_object();
    numbers[i] = location_.objects().tag_of(key, watch.attempt()) ? UINT32_MAX : number;
  });
  std::erase(numbers, UINT32_MAX);
  return numbers;
}

}  // namespace tensorstash::daemon
