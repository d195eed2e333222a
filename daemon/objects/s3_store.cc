#include "daemon/objects/s3_store.h"

#include <pugixml.hpp>
#include <set>

#include "codec/fail.h"
#include "daemon/objects/keys.h"
#include "daemon/objects/s3_client.h"
#include "daemon/objects/text.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t key_bytes_max = 1024;

/// An <Error> may come with status 200, but never with a tag, which tells it from an object with the same text.
bool is_object(const HttpReply& reply) {
  return (reply.status == 200 || reply.status == 206) && !reply.header("etag").empty();
}

class WholeObject final : public HttpReceiver {
 public:
  WholeObject(const std::string& key, Patience& patience) : key_(key), patience_(patience) {}

  bool begin(const HttpReply& reply) override {
    if (!is_object(reply)) return false;
    object = {"", std::string(reply.header("etag"))};
    const uint64_t size = number_in(reply.header("content-length")).value_or(0);
    check_object_size(key_, size);
    object.bytes.reserve(size);
    return true;
  }

  bool take(Bytes bytes) override {
    check_object_size(key_, object.bytes.size() + bytes.size());
    patience_.reach(object.bytes.append(text_of(bytes)).size());
    return true;
  }

  ObjectStore::Object object;

 private:
  const std::string& key_;
  Patience& patience_;
};

/// Fills `out` over as many answers as it takes, and keeps the request asking for what is still missing.
class Range final : public HttpReceiver {
 public:
  /// Reports progress to `patience`, if there is one.
  Range(S3Request& request, uint64_t offset, MutableBytes out, Patience* patience)
      : request_(request), offset_(offset), out_(out), patience_(patience) {
    request_.receiver = this;
    ask();
  }

  bool full() const { return filled_ == out_.size(); }
  bool too_short() const { return size_ && *size_ < offset_ + out_.size(); }
  const std::string& tag() const { return tag_; }

  bool begin(const HttpReply& reply) override {
    if (!is_object(reply)) return false;
    // The bytes of two versions must not be joined.
    if (reply.header("etag") != tag_) filled_ = 0;
    tag_ = reply.header("etag");
    if (reply.status == 200) {
      // The server ignores ranges.
      position_ = 0;
      size_ = number_in(reply.header("content-length"));
    } else {
      const std::string_view range = reply.header("content-range");  // "bytes FIRST-LAST/SIZE"
      const std::string_view numbers = range.substr(range.find(' ') + 1);
      position_ = number_in(numbers.substr(0, numbers.find('-'))).value_or(UINT64_MAX);
      size_ = number_in(numbers.substr(numbers.find('/') + 1));
    }
    return true;
  }

  bool take(Bytes bytes) override {
    const uint64_t wanted = offset_ + filled_;
    if (full() || too_short() || position_ > wanted) return false;
    const Bytes useful = bytes.subspan(std::min<uint64_t>(wanted - position_, bytes.size()));
    const size_t count = std::min(useful.size(), out_.size() - filled_);
    std::copy_n(useful.data(), count, out_.data() + filled_);
    position_ += bytes.size();
    filled_ += count;
    if (patience_ != nullptr) patience_->reach(filled_);
    return count == useful.size();
  }

  void end() override { ask(); }

 private:
  void ask() {
    const uint64_t start = offset_ + std::min(filled_, out_.size() - 1);
    request_.headers["range"] = fmt::format("bytes={}-{}", start, offset_ + out_.size() - 1);
  }

  S3Request& request_;
  uint64_t offset_;
  MutableBytes out_;
  Patience* patience_;
  size_t filled_ = 0;
  /// Where in the object the next bytes of the answer lie.
  uint64_t position_ = 0;
  std::optional<uint64_t> size_;
  std::string tag_;
};

/// Undoes encoding-type=url, in which '+' is a space.
std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = text[i] == '%' && i + 2 < text.size() ? number_in(text.substr(i + 1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[i] == '+' ? ' ' : text[i];
    if (byte) i += 2;
  }
  return plain;
}

class S3Store final : public ObjectStore {
 public:
  S3Store(std::string bucket, std::string prefix, AwsVariables variables)
      : client_(std::move(bucket), std::move(variables)), prefix_(std::move(prefix)) {}

  std::optional<Object> get(const std::string& key, const Attempt& attempt) override {
    Patience patience(attempt);
    return fetch(key, patience);
  }

  /// Asks for one byte, since an answer to HEAD cannot say whether the key or the bucket is missing, or a token
  /// expired.
  std::optional<std::string> tag_of(const std::string& key, const Attempt& attempt) override {
    Patience patience(attempt);
    S3Request request = request_for("GET", key);
    uint8_t byte = 0;
    Range range(request, 0, {&byte, 1}, nullptr);
    bool empty = false;
    bool missing = false;
    client_.call("look up", request, patience, [&](const S3Reply& reply) {
      empty = reply.status == 416;
      missing = reply.no_such_key();
      return empty || missing || is_object(reply);
    });
    if (!empty) return missing ? std::nullopt : std::optional(range.tag());
    const std::optional<Object> object = fetch(key, patience);
    return object ? std::optional(object->tag) : std::nullopt;
  }

  void read(const std::string& key, uint64_t offset, MutableBytes out, const Attempt& attempt) override {
    S3Request request = request_for("GET", key);
    const auto fail_missing = [&] { fail(Code::not_found, "there is no {}", client_.name_of(request.key)); };
    const auto fail_short = [&] {
      fail(Code::data_loss, "{} is too short to hold {} bytes at {}", client_.name_of(request.key), out.size(), offset);
    };
    if (out.empty() || offset > INT64_MAX - out.size()) {
      if (!tag_of(key, attempt)) fail_missing();
      if (!out.empty()) fail_short();
      return;
    }
    Patience patience(attempt);
    Range range(request, offset, out, &patience);
    client_.call("read", request, patience, [&](const S3Reply& reply) {
      if (reply.no_such_key()) fail_missing();
      if (reply.status == 416 || range.too_short()) fail_short();
      return range.full();
    });
  }

  void put(const std::string& key, Bytes bytes, const Attempt& attempt) override {
    Patience patience(attempt);
    client_.call("write", upload_of(key, bytes, patience), patience, is_stored);
  }

  bool put_if(const std::string& key, Bytes bytes, const std::string& tag, const Attempt& attempt) override {
    if (!is_printable(tag)) fail(Code::invalid_argument, "{} is no object's tag", quote(tag));
    Patience patience(attempt);
    S3Request request = upload_of(key, bytes, patience);
    request.headers.insert(tag.empty() ? std::pair("if-none-match", "*") : std::pair("if-match", tag.c_str()));
    bool stored = false;
    bool doubt = false;
    client_.call("write", request, patience, [&](const S3Reply& reply) {
      stored = is_stored(reply);
      doubt = reply.after_doubt;
      return stored || reply.status == 412 || reply.code == "PreconditionFailed" || reply.no_such_key();
    });
    if (stored || !doubt) return stored;
    // What broke the condition may be our own earlier try.
    const auto report = [&](uint64_t) { patience.tick(); };
    const std::optional<Object> there = get(key, {attempt.patience, report});
    return there && there->bytes == text_of(bytes);
  }

  void remove(const std::string& key, const Attempt& attempt) override {
    Patience patience(attempt);
    client_.call("remove", request_for("DELETE", key), patience,
                 [](const S3Reply& reply) { return (reply.succeeded() && reply.body.empty()) || reply.no_such_key(); });
  }

  std::vector<Entry> list(const std::string& folder, const Attempt& attempt) override {
    std::vector<Entry> entries;
    scan(folder, false, attempt, [&](const std::string& name, const pugi::xml_node& item) {
      if (!is_key(name)) return;
      const std::optional<uint64_t> size = number_in(item.child_value("Size"));
      const std::optional<int64_t> modified = time_in(item.child_value("LastModified"));
      if (!size || !modified) {
        fail(Code::unavailable, "the server lists {} with no size or time", client_.name_of(prefix_ + folder + name));
      }
      entries.push_back({folder + name, *size, *modified});
    });
    return entries;
  }

  std::vector<std::string> folders(const std::string& folder, const Attempt& attempt) override {
    std::set<std::string> names;
    scan(folder, true, attempt, [&](std::string name, const pugi::xml_node&) {
      if (name.ends_with('/')) name.pop_back();
      if (is_key(name)) names.insert(std::move(name));
    });
    return {names.begin(), names.end()};
  }

 private:
  static bool is_stored(const S3Reply& reply) { return reply.succeeded() && !reply.header("etag").empty(); }

  S3Request request_for(std::string_view method, const std::string& key) const {
    check_key(key);
    if (prefix_.size() + key.size() > key_bytes_max) {
      fail(Code::invalid_argument, "{} is longer than the {} bytes that S3 allows a key", quote(prefix_ + key),
           key_bytes_max);
    }
    return {method, prefix_ + key};
  }

  S3Request upload_of(const std::string& key, Bytes bytes, Patience& patience) const {
    S3Request request = request_for("PUT", key);
    check_object_size(key, bytes.size());
    request.headers = {{"content-md5", content_md5(bytes, patience)}, {"content-type", "application/octet-stream"}};
    request.body = bytes;
    return request;
  }

  std::optional<Object> fetch(const std::string& key, Patience& patience) {
    S3Request request = request_for("GET", key);
    WholeObject whole(key, patience);
    request.receiver = &whole;
    bool missing = false;
    client_.call("read", request, patience, [&](const S3Reply& reply) {
      missing = reply.no_such_key();
      return missing || (reply.status == 200 && is_object(reply));
    });
    return missing ? std::nullopt : std::optional(std::move(whole.object));
  }

  /// Visits the objects below `folder`, or the folders in it, by their names from there on.
  void scan(const std::string& folder, bool for_folders, const Attempt& attempt,
            const std::function<void(const std::string&, const pugi::xml_node&)>& visit) {
    check_folder(folder);
    const std::string start = prefix_ + folder;
    S3Request request{"GET", "", {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", start}}};
    if (for_folders) request.query["delimiter"] = "/";
    std::set<std::string> tokens;
    for (Patience patience(attempt);; patience.renew()) {
      pugi::xml_document document;
      pugi::xml_node page;
      client_.call("list", request, patience, [&](const S3Reply& reply) {
        constexpr unsigned options = pugi::parse_default | pugi::parse_ws_pcdata_single;
        if (!reply.succeeded() || !document.load_buffer(reply.body.data(), reply.body.size(), options)) return false;
        page = document.child("ListBucketResult");
        return !page.empty();
      });
      const bool escaped = std::string_view(page.child_value("EncodingType")) == "url";
      for (const pugi::xml_node& item : page.children(for_folders ? "CommonPrefixes" : "Contents")) {
        const char* text = item.child_value(for_folders ? "Prefix" : "Key");
        const std::string key = escaped ? unescape(text) : text;
        if (key.starts_with(start)) visit(key.substr(start.size()), item);
      }
      if (!page.child("IsTruncated").text().as_bool()) return;
      const std::string token = page.child_value("NextContinuationToken");
      if (token.empty() || !tokens.insert(token).second) {
        fail(Code::unavailable, "cannot list {}: the server gives no way to its next page", client_.name_of(start));
      }
      request.query["continuation-token"] = token;
    }
  }

  S3Client client_;
  std::string prefix_;
};

}  // namespace

std::unique_ptr<ObjectStore> make_s3_store(std::string bucket, std::string prefix, AwsVariables variables) {
  return std::make_unique<S3Store>(std::move(bucket), std::move(prefix), std::move(variables));
}

}  // namespace tensorstash::daemon
