// What a copy has on the disk: finding it, evicting it, and knowing when it is all.

#include <algorithm>

#include "daemon/remote/blocks.h"

namespace tensorstash::daemon {
namespace {

/// Each eviction has the whole store counted, so it frees a little more than is asked.
constexpr uint64_t held_per_byte_trimmed = 64;
constexpr uint64_t extra_trimmed_bytes_max = 64 * limits::MiB;

bool is_idle(const Run* run) { return run->claims == 0 && run->state != Run::State::fetching; }

}  // namespace

void Blocks::load() {
  if (is_loaded_) return;
  for (const Range& held : files_->held()) runs_.add_held(held, run_bytes_max);
  is_loaded_ = true;
}

Fd Blocks::lease_if_whole() {
  const std::lock_guard lock(mutex_);
  return is_whole_ ? files_->version()->lease(false) : Fd();
}

void Blocks::distrust() {
  const std::lock_guard lock(mutex_);
  load();
  runs_.distrust();
  is_whole_ = total_bytes_ == 0;
  filled_to_.reset();
}

uint64_t Blocks::trim(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const Version& version = *files_->version();
  if (whole_claims_ > 0 || !version.manifest()->has_copy() || version.is_leased()) return 0;
  load();
  bytes = std::max(bytes, std::min(version.occupied_bytes() / held_per_byte_trimmed, extra_trimmed_bytes_max));
  uint64_t freed = 0;
  for (size_t left = runs_.by_use().size(); left > 0 && freed < bytes && !runs_.by_use().empty(); --left) {
    Run& oldest = *runs_.by_use().front();
    runs_.touch(oldest);
    if (is_idle(&oldest)) freed += evict(oldest);
  }
  return freed;
}

/// A file that another version shares goes whole, or not at all.
uint64_t Blocks::evict(Run& run) {
  Version& version = *files_->version();
  if (may_be_saved_as_whole_) {
    version.amend([](Manifest& manifest) { manifest.mutable_copy()->set_whole(false); });
    version.count_occupied();
    may_be_saved_as_whole_ = false;
  }
  const uint32_t piece = run.range.piece;
  const std::vector<Run*> leaving = files_->drop(run.range) ? std::vector{&run} : runs_.of_piece(piece);
  if (!std::ranges::all_of(leaving, is_idle)) return 0;
  is_whole_ = false;
  filled_to_.reset();
  const uint64_t before = runs_.bytes();
  for (Run* one : leaving) runs_.erase(*one);
  const uint64_t freed = before - runs_.bytes();
  version.vacate(freed);
  if (const uint32_t first_segment = index_piece_count(files_->manifest());
      piece >= first_segment && !runs_.has_piece(piece)) {
    if (const std::shared_ptr<MappedVersion> reader = reader_.lock()) reader->forget(piece - first_segment);
    files_->remove(piece);
  }
  return freed;
}

void Blocks::settle(bool keep) {
  Version& version = *files_->version();
  const Version::Hold hold = version.hold();
  Claim all(shared_from_this());
  {
    const std::lock_guard lock(mutex_);
    if (!is_whole_ && !keep) return;
    all.take_whole();
    may_be_saved_as_whole_ = true;
  }
  files_->sync();
  version.amend([keep](Manifest& manifest) {
    if (manifest.has_copy()) manifest.mutable_copy()->set_whole(true);
    if (keep) manifest.clear_copy();
  });
  for (uint32_t piece = 0; keep && piece < piece_count(files_->manifest()); ++piece) files_->remove_sums(piece);
}

}  // namespace tensorstash::daemon
