"""How this process reaches a daemon, in a form that another process can follow."""

import os

from tensorstash import _core
from tensorstash._errors import InvalidArgument

_DAEMON = os.fsencode(os.path.join(os.path.dirname(os.path.abspath(_core.__file__)), "tensorstashd"))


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

    def of(self, owner: str | int | None) -> "Connection":
        """One whose names mean that user's datasets."""
        return self if owner is None else Connection(self.address(), *self._settings, owner)

    def __reduce__(self) -> tuple[object, ...]:
        return Connection, (self.address(), *self._settings, self._owner)
