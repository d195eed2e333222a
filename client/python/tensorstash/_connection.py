"""How this process reaches a daemon, in a form that another process can follow."""

import os

from tensorstash import _core

_DAEMON = os.fsencode(os.path.join(os.path.dirname(os.path.abspath(_core.__file__)), "tensorstashd"))


class Connection(_core.Stash):
    def __init__(self, place: str | os.PathLike[str], decode: str, token: str | None, serve: bool = False) -> None:
        super().__init__(os.fsencode(place), serve, decode, token or "", _DAEMON)
        self._decode = decode
        self._token = token

    def __reduce__(self) -> tuple[object, ...]:
        return Connection, (self.address(), self._decode, self._token)
