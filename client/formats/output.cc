#include "client/formats/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "codec/fail.h"
#include "codec/text.h"

namespace tensorstash::formats {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(path, ignored));
}

[[noreturn]] void fail_exists(const fs::path& target) {
  fail(Code::already_exists, "{} exists; --force, or force=True in Python, replaces it", quote(target.native()));
}

bool claims_compression(const fs::path& name) {
  constexpr auto others = std::to_array<std::string_view>(
      {".br", ".bz2", ".lz4", ".lzma", ".tbz", ".tbz2", ".txz", ".tzst", ".xz", ".zst", ".zstd"});
  return compression_for_name(name.native()) != Compression::none ||
         std::ranges::count(others, lower_case(name.extension().native())) > 0;
}

/// With each run of digits as one 0.
std::string name_pattern(const fs::path& name) {
  std::string pattern;
  for (const char letter : name.native()) {
    const bool digit = letter >= '0' && letter <= '9';
    if (!digit || !pattern.ends_with('0')) pattern += digit ? '0' : letter;
  }
  return pattern;
}

/// Unlike the store's files, an export is as readable as the umask allows.
Fd create(const fs::path& path) {
  Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_errno("create a file");
  return file;
}

void make_folders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_errno("make the folder " + quote(path.native()), error.value());
}

/// A folder may hold a file for each element. Then one sync of the whole file system is far quicker, though it also
/// waits for what other programs have written.
void sync_all(const fs::path& root) {
  constexpr size_t synced_singly_max = 32;
  std::vector<fs::path> paths = {root};
  if (is_folder(root)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
      paths.push_back(entry.path());
      if (paths.size() <= synced_singly_max) continue;
      if (::syncfs(Fd::open(root, O_RDONLY).get()) != 0) fail_errno("sync the export");
      return;
    }
  }
  for (const fs::path& path : paths) {
    if (::fsync(Fd::open(path, O_RDONLY).get()) != 0) fail_errno("sync the export");
  }
}

/// Returns false, with errno set, if it fails.
bool rename_to_new_name(const fs::path& from, const fs::path& to) {
  if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EINVAL) return false;
  // NFS and most FUSE file systems take no flags.
  if (is_there(to)) fail_exists(to);
  return std::rename(from.c_str(), to.c_str()) == 0;
}

}  // namespace

OutputFile::OutputFile(Fd fd, Compression compression)
    : fd_(std::move(fd)), compressor_(compression == Compression::none ? nullptr : make_compressor(compression)) {}

void OutputFile::write(Bytes bytes) {
  position_ += bytes.size();
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), compressor_piece_bytes - pending_.size());
    pending_.put(bytes.first(count));
    bytes = bytes.subspan(count);
    if (pending_.size() == compressor_piece_bytes) drain(false);
  }
}

void OutputFile::write_at(uint64_t offset, Bytes bytes) {
  drain(false);
  fd_.write_at(offset, bytes);
}

void OutputFile::drain(bool last) {
  if (compressor_) compressor_->write(pending_.bytes(), last, compressed_);
  const Bytes ready = compressor_ ? compressed_.bytes() : pending_.bytes();
  fd_.write_at(stored_, ready);
  stored_ += ready.size();
  pending_.clear();
  compressed_.clear();
}

Output::Output(const fs::path& target, bool force)
    : target_(target.has_filename() ? target : target.parent_path()), force_(force) {
  if (!target_.has_filename() || target_.filename() == "." || target_.filename() == "..") {
    fail(Code::invalid_argument, "{} does not name a file or folder to make", quote(target.native()));
  }
  if (!force && is_there(target_)) fail_exists(target_);
  std::string staging = fs::absolute(target_).parent_path() / ".tensorstash-export-XXXXXX";
  if (::mkdtemp(staging.data()) == nullptr) fail_errno("write " + quote(target_.native()));
  staging_ = staging;
  staged_ = staging_ / "new";
}

Output::~Output() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

OutputFile Output::file(Compression compression) {
  if (compression == Compression::none && claims_compression(target_)) {
    fail(Code::invalid_argument,
         "the ending {} asks for a compression that this format is not written with; leave it off",
         quote(target_.extension().native()));
  }
  check_replaceable();
  return {create(staged_), compression};
}

void Output::make_folder() { make_folders(staged_); }

OutputFile Output::file_in_folder(const fs::path& name) {
  make_folders((staged_ / name).parent_path());
  name_patterns_.insert(name_pattern(name));
  return {create(staged_ / name), Compression::none};
}

void Output::check_replaceable() const {
  if (!force_ || !is_there(target_)) return;
  std::error_code error;
  if (!is_folder(target_)) {
    if (fs::is_regular_file(target_, error) || fs::is_symlink(target_, error)) return;
    fail(Code::invalid_argument, "{} is not a regular file, so it is not replaced", quote(target_.native()));
  }
  for (fs::recursive_directory_iterator entry(target_, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    const fs::path name = entry->path().lexically_relative(target_);
    if (!is_folder(entry->path()) && !name_patterns_.contains(name_pattern(name))) {
      fail(Code::already_exists, "the folder {} holds {}, which is no part of such an export, so it is not replaced",
           quote(target_.native()), quote(name.native()));
    }
  }
  if (error) fail_errno("list " + quote(target_.native()), error.value());
}

void Output::publish() {
  check_replaceable();
  sync_all(staged_);
  const bool folder = is_folder(staged_);
  const fs::path old = staging_ / "old";
  const bool set_aside = force_ && is_there(target_) && (folder || is_folder(target_));
  if (set_aside && std::rename(target_.c_str(), old.c_str()) != 0) fail_errno("replace " + quote(target_.native()));
  if (force_ ? std::rename(staged_.c_str(), target_.c_str()) != 0 : !rename_to_new_name(staged_, target_)) {
    const int number = errno;
    if (set_aside) std::rename(old.c_str(), target_.c_str());
    if (number == EEXIST) fail_exists(target_);
    fail_errno("make " + quote(target_.native()), number);
  }
  ::fsync(Fd::open(staging_.parent_path(), O_RDONLY).get());
}

}  // namespace tensorstash::formats
