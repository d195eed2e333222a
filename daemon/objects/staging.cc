#include "daemon/objects/staging.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <thread>

#include "codec/fail.h"
#include "daemon/objects/object_file.h"
#include "system/random.h"

namespace tensorstash::daemon {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A lock is held for a few system calls.
constexpr Patience::Clock::duration lock_time_max = 2s;

std::string new_id() { return fmt::format("{:016x}{:016x}", random_bits(), random_bits()); }

void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

bool rename_unless_gone(const fs::path& from, const fs::path& to, std::string_view action, const fs::path& object) {
  if (::rename(from.c_str(), to.c_str()) == 0) return true;
  if (errno == ENOTDIR || !is_gone(errno)) fail_at(action, object);
  return false;
}

}  // namespace

Change::Change(fs::path staging, const std::string& key, const Access& access)
    : staging_(std::move(staging)),
      access_(access),
      id_(new_id()),
      lock_(staging_ / fmt::format("lock-{:016x}", XXH3_64bits(key.data(), key.size()))),
      place_(staging_ / id_) {}

Change::~Change() {
  discard(place_ / id_);
  ::rmdir(place_.c_str());
}

bool Change::begin() { return access_.make_folder(place_) && access_.make_folder(place_ / id_); }

bool Change::write(Bytes bytes, Errand& errand) {
  const Fd out = access_.make_file(file());
  if (out) write_object_file(out, file(), bytes, errand);
  return static_cast<bool>(out);
}

bool Change::lock(Patience& patience) {
  std::vector<std::string> holders;
  auto held_since = Patience::Clock::now();
  while (::rename(place_.c_str(), lock_.c_str()) != 0) {
    if (is_gone(errno)) return false;
    if (errno != ENOTEMPTY && errno != EEXIST) fail_at("take the lock", lock_);
    if (patience.left() < 0s) fail(Code::unavailable, "the lock {} stays taken", quote(lock_.native()));
    if (std::vector<std::string> now = names_in(lock_); now != holders) {
      holders = std::move(now);
      held_since = Patience::Clock::now();
    } else if (Patience::Clock::now() - held_since > std::min(lock_time_max, patience.whole() / 2)) {
      for (const std::string& holder : holders) discard(lock_ / holder);
    }
    patience.tick();
    std::this_thread::sleep_for(1ms * (1 + random_bits() % 20));
  }
  place_ = lock_;
  patience.tick();  // So that nothing is changed for a caller who left while the mount hung.
  return true;
}

bool Change::move_to(const fs::path& object) { return rename_unless_gone(file(), object, "store", object); }

bool Change::take_away(const fs::path& object) { return rename_unless_gone(object, file(), "remove", object); }

bool ensure_folder(const fs::path& folder, const fs::path& staging, const Access& access) {
  if (::access(folder.c_str(), F_OK) == 0) return true;
  // The staging folder itself is made beside its place.
  const fs::path draft = folder == staging ? fs::path(staging.native() + "-" + new_id()) : staging / new_id();
  if (!access.make_folder(draft)) return false;
  if (::rename(draft.c_str(), folder.c_str()) == 0) return true;
  const int number = errno;
  ::rmdir(draft.c_str());
  if (number == ENOTEMPTY || number == EEXIST) return true;
  if (number == ENOTDIR || !is_gone(number)) fail_at("make the folder", folder, number);
  return false;
}

void sweep(const fs::path& staging, Patience& patience) {
  std::error_code error;
  const fs::path clock = staging / new_id();
  fs::create_directory(clock, error);
  const fs::file_time_type now = fs::last_write_time(clock, error);
  ::rmdir(clock.c_str());
  if (error) return;
  const auto is_old = [&](const fs::path& path) { return fs::last_write_time(path, error) < now - 1h && !error; };
  for (const std::string& name : names_in(staging, [&] { patience.tick(); })) {
    patience.tick();
    bool old = is_old(staging / name);
    if (!old) continue;
    for (fs::recursive_directory_iterator next(staging / name, error), end; old && !error && next != end;
         next.increment(error)) {
      old = is_old(next->path());
    }
    if (old) discard(staging / name);
  }
}

}  // namespace tensorstash::daemon
