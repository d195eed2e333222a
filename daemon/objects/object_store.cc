#include "daemon/objects/object_store.h"

#include "codec/fail.h"
#include "daemon/objects/folder_store.h"
#include "daemon/objects/s3_store.h"
#include "daemon/objects/text.h"

namespace tensorstash::daemon {
namespace {

std::unique_ptr<ObjectStore> open_bucket(std::string_view url, std::string_view path, AwsVariables variables) {
  const std::string_view bucket = path.substr(0, path.find('/'));
  if (bucket.empty() || bucket.size() > 255 || bucket[0] == '.' || !is_made_of(bucket, "-._")) {
    // The URL is not repeated, since it may be s3://KEY:SECRET@BUCKET.
    fail(Code::invalid_argument,
         "s3:// must be followed by a bucket's name, of letters, digits, '-', '.' and '_'; "
         "the server goes in AWS_ENDPOINT_URL, and keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  std::string prefix;
  for (path.remove_prefix(bucket.size()); path.find_first_not_of('/') != std::string_view::npos;) {
    const std::string_view part = path.substr(1, path.find('/', 1) - 1);
    if (part.empty() || part == "." || part == ".." || part.find('\\') != std::string_view::npos) {
      fail(Code::invalid_argument, "the remote {} has a backslash, or a part that is empty, \".\" or \"..\"",
           quote(url));
    }
    prefix.append(part) += '/';
    path.remove_prefix(part.size() + 1);
  }
  return make_s3_store(std::string(bucket), std::move(prefix), std::move(variables));
}

}  // namespace

std::unique_ptr<ObjectStore> ObjectStore::open(std::string_view url,
                                               std::optional<std::vector<std::string>> variables) {
  if (!is_printable(url)) fail(Code::invalid_argument, "the remote's URL holds a control character or is not UTF-8");
  if (url.starts_with("s3://")) return open_bucket(url, url.substr(5), {std::move(variables)});
  if (url.starts_with("file:///")) return make_folder_store(url.substr(7));
  fail(Code::invalid_argument, "a remote is s3://BUCKET/PREFIX, or file:///PATH with three slashes{}",
       url.find_first_of("@?") == std::string_view::npos ? ", not " + quote(url) : "");
}

}  // namespace tensorstash::daemon
