#include "client/formats/paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>

#include "client/formats/braces.h"
#include "client/formats/pacer.h"
#include "codec/fail.h"

namespace tensorstash::formats {
namespace {

namespace fs = std::filesystem;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Takes the run of digits at the start of `text`, and returns it without its leading zeros.
std::string_view take_number(std::string_view& text) {
  const std::string_view digits = {text.begin(), std::ranges::find_if_not(text, is_digit)};
  text.remove_prefix(digits.size());
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
}

void add_matches(const std::string& pattern, std::vector<std::string>& matches) {
  std::error_code error;
  // A name that exists is never a pattern, so brackets in it need no escaping.
  if (fs::exists(pattern, error)) return matches.push_back(pattern);
  glob_t found{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of ~ is unsafe.
  ::glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  matches.insert(matches.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  const bool missing = found.gl_pathc == 0 && pattern.find_first_of("*?[") == std::string::npos;
  ::globfree(&found);
  if (missing) fail_errno("open " + quote(pattern), error ? error.value() : ENOENT);
}

std::vector<std::string> matches_of(const std::string& argument) {
  std::error_code error;
  if (fs::exists(argument, error)) return {argument};
  std::vector<std::string> matches;
  Pacer pacer;
  for (const std::string& pattern : expand_braces(argument)) {
    pacer.check();
    add_matches(pattern, matches);
  }
  if (matches.empty()) fail_errno("open " + quote(argument), error ? error.value() : ENOENT);
  std::ranges::sort(matches, natural_less);
  // A file may fit several of the patterns.
  matches.erase(std::ranges::unique(matches).begin(), matches.end());
  return matches;
}

/// An open folder, in which a name is quicker to look up than a whole path is.
class Folder {
 public:
  explicit Folder(const std::string& path) : stream_(::opendir(path.c_str()), ::closedir), path_(path) {
    if (!stream_) fail_to_list();
  }

  int fd() const { return ::dirfd(stream_.get()); }

  /// In natural order, but for those that start with a dot.
  std::vector<std::string> read_names() {
    std::vector<std::string> names;
    while (true) {
      errno = 0;
      const dirent* const entry = ::readdir(stream_.get());  // NOLINT(concurrency-mt-unsafe): no stream is shared.
      if (entry == nullptr) break;
      if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
    }
    if (errno != 0) fail_to_list();
    std::ranges::sort(names, natural_less);
    return names;
  }

 private:
  [[noreturn]] void fail_to_list(int number = errno) const { fail_errno("list " + quote(path_), number); }

  std::unique_ptr<DIR, int (*)(DIR*)> stream_;
  const std::string& path_;
};

/// `path` ends with `name`, which is in the folder `within`. `above` identifies the folders that lead here.
void gather(std::string path, int within, const std::string& name, std::vector<std::pair<dev_t, ino_t>>& above,
            std::vector<FoundFile>& files) {
  struct stat status {};
  if (::fstatat(within, name.c_str(), &status, 0) != 0) {
    const int number = errno;
    fail_errno("open " + quote(path), number);
  }
  if (!S_ISDIR(status.st_mode)) return files.push_back({std::move(path), static_cast<uint64_t>(status.st_size)});
  const std::pair identity(status.st_dev, status.st_ino);
  if (std::ranges::count(above, identity) > 0) {
    fail(Code::invalid_argument, "{} is a link to a folder that holds it", quote(path));
  }
  Folder folder(path);
  std::vector<std::string> names = folder.read_names();
  if (std::ranges::count(names, saved_dataset_marker) > 0) names.assign(1, std::string(saved_dataset_marker));
  const std::string prefix = path.ends_with('/') ? path : path + '/';
  above.push_back(identity);
  for (const std::string& entry : names) gather(prefix + entry, folder.fd(), entry, above, files);
  above.pop_back();
}

}  // namespace

bool natural_less(std::string_view a, std::string_view b) {
  // What they share is passed over, up to the start of any number that it ends in.
  auto shared = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  while (shared > 0 && is_digit(a[shared - 1])) --shared;
  std::string_view left = a.substr(shared);
  std::string_view right = b.substr(shared);
  while (!left.empty() && !right.empty()) {
    if (is_digit(left[0]) && is_digit(right[0])) {
      const std::string_view x = take_number(left);
      const std::string_view y = take_number(right);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (left[0] != right[0]) {
      return left < right;
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.empty() && right.empty() ? a < b : left.empty();
}

std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> entries;
  for (const std::string& name : Folder(folder.native()).read_names()) entries.push_back(folder / name);
  return entries;
}

std::vector<FoundFile> files_at(const Path& argument) {
  std::vector<std::pair<dev_t, ino_t>> above;
  std::vector<FoundFile> files;
  for (const std::string& match : matches_of(argument.native())) gather(match, AT_FDCWD, match, above, files);
  if (files.empty()) fail(Code::not_found, "there are no files in {}", quote(argument.native()));
  return files;
}

}  // namespace tensorstash::formats
