#include "daemon/access/caller.h"

#include <unistd.h>

#include <algorithm>

#include "codec/fail.h"
#include "daemon/access/users.h"

namespace tensorstash::daemon {
namespace {

using Grant = disk::Manifest::Grant;

bool applies(const Grant& grant, const Caller& caller) {
  if (grant.kind() == Grant::USER) return grant.id() == user_of(caller.user);
  if (grant.kind() == Grant::GROUP) return std::ranges::count(caller.groups, grant.id()) > 0;
  return grant.kind() == Grant::EVERYONE;
}

uid_t daemons_user() {
  static const uid_t user = ::geteuid();
  return user;
}

}  // namespace

Owner owner_for(uid_t user) { return user == daemons_user() ? own_user : user; }

uid_t user_of(Owner owner) { return owner == own_user ? daemons_user() : owner; }

void set_owner(disk::Manifest& manifest, Owner owner) {
  manifest.clear_owner();
  if (owner != own_user) manifest.set_owner(owner);
}

Caller Caller::local(uid_t user, std::vector<gid_t> groups) {
  const Owner owner = owner_for(user);
  return {owner, std::move(groups), user == 0 || owner == own_user, false, owner};
}

Caller Caller::daemon() { return local(daemons_user(), {}); }

Access Caller::access_to_all_of(Owner owner) const {
  if (!is_admin && user_of(owner) != user_of(user)) return Access::none;
  return read_only ? Access::read : Access::manage;
}

Access Caller::access_to(const disk::Manifest& manifest) const {
  Access access = access_to_all_of(owner_of(manifest));
  for (const Grant& grant : manifest.grants()) {
    if (applies(grant, *this)) access = std::max(access, grant.write() && !read_only ? Access::write : Access::read);
  }
  return access;
}

void Caller::refuse(Owner owner, const std::string& name, Access had, Access needed) const {
  const std::string whose = quote(shown_user(user_of(owner)));
  if (had == Access::none) {
    fail(Code::permission_denied, "user {} has shared no {} with you; they can do so with `tensorstash share`", whose,
         name.empty() ? "such dataset" : "dataset " + quote(name));
  }
  if (read_only) {
    fail(Code::permission_denied, "this token is read-only; `tensorstash token create --write` makes one that writes");
  }
  if (needed == Access::write) {
    fail(Code::permission_denied, "user {} has shared {} with you only to read; ask them to share it with --write",
         whose, quote(name));
  }
  fail(Code::permission_denied, "only its owner, {}, may delete, share, push or pull {}", whose, quote(name));
}

void Caller::check_not_revoked() const {
  if (is_revoked()) fail(Code::permission_denied, "the token has been revoked; ask for a new one");
}

}  // namespace tensorstash::daemon
