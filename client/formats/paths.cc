#include "client/formats/paths.h"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>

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

void sort_naturally(std::vector<Path>& paths) {
  std::ranges::sort(paths, natural_less, [](const Path& path) { return std::string_view(path.native()); });
}

std::vector<Path> matches_of(const Path& pattern) {
  glob_t found{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of ~ is unsafe.
  ::glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  std::vector<Path> matches(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  sort_naturally(matches);
  return matches;
}

/// `above` holds the folders that lead here.
void gather(Path path, std::vector<Path>& above, std::vector<FoundFile>& files) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_errno("open " + quote(path.native()));
  if (!S_ISDIR(status.st_mode)) return files.push_back({std::move(path), static_cast<uint64_t>(status.st_size)});
  std::error_code ignored;
  if (fs::exists(path / saved_dataset_marker, ignored)) return gather(path / saved_dataset_marker, above, files);
  if (std::ranges::any_of(above, [&](const Path& folder) { return fs::equivalent(folder, path, ignored); })) {
    fail(Code::invalid_argument, "{} is a link to a folder that holds it", quote(path.native()));
  }
  above.push_back(path);
  for (Path& entry : entries_of(path)) gather(std::move(entry), above, files);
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
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry); entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
  }
  if (error) fail_errno("list " + quote(folder.native()), error.value());
  sort_naturally(entries);
  return entries;
}

std::vector<FoundFile> files_at(const Path& argument) {
  std::error_code error;
  // A name that exists is never a pattern, so brackets in it need no escaping.
  const std::vector<Path> matches = fs::exists(argument, error) ? std::vector{argument} : matches_of(argument);
  if (matches.empty()) fail_errno("open " + quote(argument.native()), error ? error.value() : ENOENT);
  std::vector<Path> above;
  std::vector<FoundFile> files;
  for (const Path& match : matches) gather(match, above, files);
  if (files.empty()) fail(Code::not_found, "there are no files in {}", quote(argument.native()));
  return files;
}

}  // namespace tensorstash::formats
