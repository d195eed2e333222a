#include "daemon/store/tokens.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "codec/fail.h"
#include "codec/limits.h"
#include "codec/segment_format.h"
#include "daemon/access/users.h"
#include "daemon/store/small_file.h"

namespace tensorstash::daemon {
namespace {

constexpr size_t token_name_bytes_max = 128;

/// A secret has 256 random bits, so a slow hash would add nothing.
std::string sha256_of(const std::string& secret) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> hash{};
  SHA256(bytes_of(secret).data(), secret.size(), hash.data());
  return std::string(text_of(hash));
}

void check_may_manage(const Caller& caller) {
  if (caller.revoked) fail(Code::permission_denied, "tokens are managed on the daemon's own host, not with a token");
  if (caller.access_to_all_of(caller.subject) != Access::manage) {
    fail(Code::permission_denied, "only an admin may manage another user's tokens");
  }
}

}  // namespace

Tokens::Tokens(Disk& disk, const Path& folder) : disk_(disk), path_(folder / tokens_file_name) {
  const std::optional<std::string> file = content_of(path_);
  if (!file) return;
  const std::optional<Bytes> content = unwrap_file(bytes_of(*file));
  disk::TokenList list;
  if (!content || !list.ParseFromArray(content->data(), static_cast<int>(content->size()))) {
    spdlog::error("{} is damaged, so no token works; create them again", quote(path_.native()));
    return;
  }
  for (const Token& token : list.tokens()) entries_.push_back({token});
}

Caller Tokens::identify(const std::string& secret) const {
  const std::string hash = sha256_of(secret);
  std::optional<Entry> found;
  {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      const std::string& stored = entry.token.sha256();
      if (stored.size() == hash.size() && CRYPTO_memcmp(stored.data(), hash.data(), hash.size()) == 0) found = entry;
    }
  }
  // One whose revocation could not be saved is still among the entries.
  if (!found || *found->revoked) {
    fail(Code::permission_denied,
         "the token is {}; give one from `tensorstash token create` as token= or in $TENSORSTASH_TOKEN",
         secret.empty() ? "missing" : "wrong or has been revoked");
  }
  const Owner user = user_for(found->token);
  return {user, groups_of(user_of(user)), false, !found->token.write(), user, false, found->revoked};
}

std::string Tokens::create(const Caller& caller, const std::string& name, bool write) {
  check_may_manage(caller);
  if (name.empty() || name.size() > token_name_bytes_max || !is_printable(name)) {
    fail(Code::invalid_argument, "a token's name must be text of 1 to {} bytes", token_name_bytes_max);
  }
  std::array<uint8_t, 32> random{};
  if (RAND_bytes(random.data(), random.size()) != 1) fail(Code::unavailable, "the system gave no random bytes");
  std::string secret = fmt::format("tst_{:02x}", fmt::join(random, ""));

  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (const Entry& entry : entries_) {
    if (user_for(entry.token) != caller.subject) continue;
    if (entry.token.name() == name) fail(Code::already_exists, "there is a token {}; revoke it first", quote(name));
    ++count;
  }
  if (count >= limits::tokens) fail(Code::out_of_range, "a user has at most {} tokens; revoke some", limits::tokens);
  std::vector<Entry> entries = entries_;
  Token& token = entries.emplace_back().token;
  token.set_name(name);
  if (caller.subject != own_user) token.set_user(caller.subject);
  token.set_write(write);
  token.set_created(std::time(nullptr));
  token.set_sha256(sha256_of(secret));
  save(std::move(entries));
  spdlog::info("created token {} for user {}", quote(name), user_of(caller.subject));
  return secret;
}

std::vector<Tokens::Token> Tokens::list(const Caller& caller) const {
  check_may_manage(caller);
  const bool all = caller.is_admin && caller.lists_all_owners();
  std::vector<Token> tokens;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (all || user_for(entry.token) == caller.subject) tokens.push_back(entry.token);
  }
  return tokens;
}

void Tokens::revoke(const Caller& caller, const std::string& name) {
  check_may_manage(caller);
  const std::lock_guard lock(mutex_);
  std::vector<Entry> entries = entries_;
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) {
    return entry.token.name() == name && user_for(entry.token) == caller.subject;
  });
  if (found == entries.end()) {
    fail(Code::not_found, "user {} has no token {}", quote(shown_user(user_of(caller.subject))), quote(name));
  }
  // At once, even if the disk then fails.
  *found->revoked = true;
  try {
    save(std::move(entries));
  } catch (const Error& error) {
    fail(error.code(), "{}; the token is refused only until the daemon restarts, so revoke it again", error.what());
  }
  spdlog::info("revoked token {} of user {}", quote(name), user_of(caller.subject));
}

void Tokens::save(std::vector<Entry> entries) {
  disk::TokenList list;
  // A revocation that could not be saved then is saved now.
  std::erase_if(entries, [](const Entry& entry) { return entry.revoked->load(); });
  for (const Entry& entry : entries) *list.add_tokens() = entry.token;
  replace_file(disk_, path_, wrap_file(bytes_of(list.SerializeAsString())).bytes());
  entries_ = std::move(entries);
}

}  // namespace tensorstash::daemon
