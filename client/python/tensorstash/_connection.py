"""How this process reaches a daemon, in a form that another process can follow."""

import copyreg
import os

from tensorstash import _core

_DAEMON = os.fsencode(os.path.join(os.path.dirname(os.path.abspath(_core.__file__)), "tensorstashd"))

# As with methods written in Python, `pool.map(dataset.__getitem__, ...)` then works. The type is the extension's own.
copyreg.pickle(
    type(_core.Stash.address.__get__(_core, None)), lambda bound: (getattr, (bound.__self__, bound.__name__))
)


class Connection(_core.Stash):
    def __init__(self, place: str | os.PathLike[str], decode: str, token: str | None, serve: bool = False) -> None:
        super().__init__(os.fsencode(place), serve, decode, token or "", _DAEMON)
        self._decode = decode
        self._token = token

    def __reduce__(self) -> tuple[object, ...]:
        return Connection, (self.address(), self._decode, self._token)
