#include "daemon/objects/object_file.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "codec/fail.h"
#include "daemon/objects/shared_folder.h"
#include "system/mapping.h"
#include "system/random.h"

namespace tensorstash::daemon {
namespace {

/// Each step is copied once more, so it stays within the processor's cache.
constexpr size_t step_bytes = 1 << 20;
constexpr size_t unsynced_bytes_max = 16 * step_bytes;
/// A sync shows no progress, so it must stay well within the patience even if other uploads set in.
constexpr int syncs_per_patience = 32;
constexpr size_t tagged_bytes_max = 256 << 10;

/// For one step. A system call may outlast the errand's caller, so it is never given that one's memory.
MutableBytes own_memory(size_t bytes_left) {
  thread_local Buffer buffer;
  buffer.clear();
  buffer.resize(std::min(bytes_left, step_bytes));
  return {buffer.data(), buffer.size()};
}

bool read_step(const ObjectFile& file, uint64_t offset, MutableBytes out, Patience& patience) {
  try {
    if (file.fd.read_at(offset, out) == out.size()) return true;
  } catch (const Error& error) {
    if (error.code() == Code::unavailable && patience.back_off()) return false;
    fail(error.code(), "{}: {}", quote(file.path.native()), error.what());
  }
  fail(Code::data_loss, "{} was cut short while it was read", quote(file.path.native()));
}

/// Syncs `bytes`, and returns how many to write before the next sync.
size_t sync_step(const Fd& file, const std::filesystem::path& path, size_t bytes, const Patience& patience) {
  const auto start = Patience::Clock::now();
  if (::fdatasync(file.get()) != 0) fail_at("write", path);
  const bool was_quick = Patience::Clock::now() - start < patience.whole() / syncs_per_patience;
  return std::clamp(was_quick ? 2 * bytes : bytes / 2, step_bytes, unsynced_bytes_max);
}

}  // namespace

bool ObjectFile::read(uint64_t offset, MutableBytes out, Errand& errand) const {
  if (!out.empty() && (offset > size() || out.size() > size() - offset)) {
    fail(Code::data_loss, "{} is too short to hold {} bytes at {}", quote(path.native()), out.size(), offset);
  }
  for (size_t done = 0; done < out.size(); errand.patience().tick()) {
    const MutableBytes step = own_memory(out.size() - done);
    if (!read_step(*this, offset + done, step, errand.patience())) return false;
    errand.with_caller([&] { std::ranges::copy(step, out.data() + done); });
    errand.patience().reach(done += step.size());
  }
  return true;
}

std::optional<ObjectStore::Object> ObjectFile::start(uint64_t count, Patience& patience, bool moves) const {
  std::string bytes(std::min(size(), std::max<uint64_t>(count, tagged_bytes_max)), '\0');
  for (size_t done = 0; done < bytes.size(); patience.tick()) {
    const MutableBytes step(reinterpret_cast<uint8_t*>(bytes.data()) + done, std::min(bytes.size() - done, step_bytes));
    if (!read_step(*this, done, step, patience)) return std::nullopt;
    done += step.size();
    if (moves) patience.reach(done);
  }
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), std::min(bytes.size(), tagged_bytes_max));
  std::string tag = fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  if (size() > tagged_bytes_max) {
    tag += fmt::format("-{:x}-{:x}-{:x}.{:x}", size(), status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return ObjectStore::Object{std::move(bytes), std::move(tag)};
}

void write_object_file(const Fd& file, const std::filesystem::path& path, Bytes bytes, Errand& errand) {
  const MappedReads guard;
  size_t next_sync = step_bytes;
  size_t interval = step_bytes;
  for (size_t done = 0; done < bytes.size(); errand.patience().tick()) {
    const MutableBytes step = own_memory(bytes.size() - done);
    errand.with_caller([&] { std::copy_n(bytes.data() + done, step.size(), step.data()); });
    try {
      file.write_at(done, step);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", quote(path.native()), error.what());
    }
    done += step.size();
    if (done == next_sync) next_sync += interval = sync_step(file, path, interval, errand.patience());
    errand.patience().reach(done);
  }
  // Random nanoseconds tell apart two files that got the same inode within one tick of the clock.
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) fail_at("write", path);
  const std::array<timespec, 2> times = {
      {{0, UTIME_OMIT}, {status.st_mtim.tv_sec, static_cast<long>(random_bits() % 1'000'000'000)}}};
  ::futimens(file.get(), times.data());
  if (::fsync(file.get()) != 0) fail_at("write", path);
}

}  // namespace tensorstash::daemon
