"""How this process reaches a daemon, in a form that another process can follow."""

import hashlib
import multiprocessing.reduction
import os
from typing import Any

from tensorstash import _core
from tensorstash._errors import InvalidArgument, PermissionDenied

_DAEMON = os.fsencode(os.path.join(os.path.dirname(os.path.abspath(_core.__file__)), "tensorstashd"))

_tokens: dict[str, str] = {}
"""Those that this process has been given, by their digests."""


def user_text(given: object, what: str) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int):
        raise TypeError(f"{what} must be a name or a number, not {type(given).__name__}")
    if given == "":
        raise InvalidArgument(f"{what} is empty; give a name or a number")
    return str(given)


class Connection(_core.Stash):
    def __init__(
        self,
        place: str | os.PathLike[str],
        decode: str,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        remote: str | None = None,
        owner: str | int | None = None,
        serve: bool = False,
    ) -> None:
        ca = ca and os.path.abspath(os.path.expanduser(ca))
        whose = "" if owner is None else user_text(owner, "owner")
        super().__init__(
            os.fsencode(place),
            serve,
            decode,
            token or "",
            os.fsencode(ca or ""),
            whose,
            os.fsencode(remote or ""),
            _DAEMON,
        )
        self._settings = decode, token, ca, remote
        self._owner = owner
        self._token_digest = ""
        if token:
            self._token_digest = hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()[:32]
            _tokens[self._token_digest] = token

    def of(self, owner: str | int | None) -> "Connection":
        """One whose names mean that user's datasets."""
        return self if owner is None else Connection(self.address(), *self._settings, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may end up in a checkpoint, so it has no token."""
        decode, _, ca, remote = self._settings
        return _reconnect, (self.address(), decode, self._token_digest, ca, remote, self._owner)


def _reconnect(address: str, decode: str, token_digest: str, *rest: Any) -> Connection:
    try:
        return Connection(address, decode, _tokens.get(token_digest), *rest)
    except PermissionDenied as error:
        if not token_digest or token_digest in _tokens:
            raise
        raise PermissionDenied(
            f"a pickle holds no token for {address}; before loading it, set $TENSORSTASH_TOKEN, or call ts.connect "
            f"with the token that it was made with ({error})"
        ) from None


def _reduce_for_process(connection: Connection) -> tuple[Any, ...]:
    """What multiprocessing sends goes down a pipe to a process of this program, and may have the token."""
    return Connection, (connection.address(), *connection._settings, connection._owner)


multiprocessing.reduction.register(Connection, _reduce_for_process)
