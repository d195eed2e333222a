#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "codec/manifest.pb.h"

namespace tensorstash::daemon {

/// A user's id, or `own_user`.
using Owner = uid_t;
/// Whoever runs the daemon. So a folder that is copied or handed over belongs to its new user.
constexpr Owner own_user = static_cast<uid_t>(-1);

Owner owner_for(uid_t user);
uid_t user_of(Owner owner);
inline Owner owner_of(const disk::Manifest& manifest) { return manifest.has_owner() ? manifest.owner() : own_user; }
void set_owner(disk::Manifest& manifest, Owner owner);

/// Each includes those before it. `manage` is to delete, share, push and pull.
enum class Access : uint8_t { none, read, write, manage };

/// Who is asking, and so what they may do. By default, a stranger who may read only what is shared with everyone.
struct Caller {
  static constexpr Owner nobody = own_user - 1;

  /// A process on this host. Root and the daemon's own user are admins, since they can reach its files anyway.
  static Caller local(uid_t user, std::vector<gid_t> groups);
  static Caller daemon();

  Access access_to(const disk::Manifest& manifest) const;
  /// What it may do with anything of that owner's, shared or not.
  Access access_to_all_of(Owner owner) const;
  /// Throws PermissionDenied, in words that do not tell whether a dataset that it cannot read exists.
  [[noreturn]] void refuse(Owner owner, const std::string& name, Access had, Access needed) const;
  bool lists_all_owners() const { return !named_subject && subject == user; }
  bool is_revoked() const { return revoked && *revoked; }
  /// Throws PermissionDenied if its token has been revoked.
  void check_not_revoked() const;

  Owner user = nobody;
  std::vector<gid_t> groups;
  bool is_admin = false;
  bool read_only = true;
  /// Whose datasets its names mean.
  Owner subject = nobody;
  /// Whether it asked for that subject. Lists then hold nobody else's, even if the subject is itself.
  bool named_subject = false;
  /// Set if it came with a token.
  std::shared_ptr<const std::atomic<bool>> revoked;
};

}  // namespace tensorstash::daemon
