#pragma once

#include <mutex>

#include "daemon/access/caller.h"
#include "daemon/store/disk.h"

namespace tensorstash::daemon {

/// The tokens with which clients come in over TCP, of which only hashes are kept. Each acts as one user, and never as
/// an admin. Thread-safe. Its methods may wait for the disk or a directory service.
class Tokens {
 public:
  using Token = disk::TokenList::Token;

  Tokens(Disk& disk, const Path& folder);

  /// Throws PermissionDenied.
  Caller identify(const std::string& secret) const;

  // These concern the tokens of the caller's subject, and throw PermissionDenied unless the caller is that user or an
  // admin, and came without a token.

  /// Returns the secret.
  std::string create(const Caller& caller, const std::string& name, bool write);
  /// An admin who names no subject gets everyone's.
  std::vector<Token> list(const Caller& caller) const;
  /// It takes effect on open connections too.
  void revoke(const Caller& caller, const std::string& name);

  static Owner user_for(const Token& token) { return token.has_user() ? owner_for(token.user()) : own_user; }

 private:
  struct Entry {
    Token token;
    std::shared_ptr<std::atomic<bool>> revoked = std::make_shared<std::atomic<bool>>();
  };

  void save(std::vector<Entry> entries);

  Disk& disk_;
  const Path path_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace tensorstash::daemon
