#include "daemon/objects/keys.h"

#include "codec/fail.h"

namespace tensorstash::daemon {

bool is_key(std::string_view key) {
  // SeaweedFS takes a backslash for a slash, so two keys would name one object.
  if (!is_utf8(key) || key.find_first_of(std::string_view("\0\\", 2)) != std::string_view::npos) return false;
  for (;;) {
    const std::string_view part = key.substr(0, key.find('/'));
    if (part.empty() || part.size() > 255 || part[0] == '.') return false;
    if (part.size() == key.size()) return true;
    key.remove_prefix(part.size() + 1);
  }
}

void check_key(std::string_view key) {
  if (is_key(key)) return;
  fail(Code::invalid_argument,
       "{} cannot name an object: each part takes 1 to 255 bytes of UTF-8, with no backslash or leading dot",
       quote(key));
}

void check_folder(std::string_view folder) {
  if (folder.empty()) return;
  if (folder.back() != '/') fail(Code::invalid_argument, "the folder {} does not end in '/'", quote(folder));
  check_key(folder.substr(0, folder.size() - 1));
}

void check_object_size(std::string_view key, uint64_t bytes) {
  if (bytes <= uint64_t{5} << 30) return;
  fail(Code::resource_exhausted, "{} would take {} bytes, and an object holds at most 5 GiB", quote(key), bytes);
}

}  // namespace tensorstash::daemon
