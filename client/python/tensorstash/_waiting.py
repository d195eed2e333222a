"""Waiting for another process by asking again."""

import time

_FIRST_SECONDS = 0.001
_LONGEST_SECONDS = 0.05


class Pauses:
    """Each is twice the last, up to a limit."""

    def __init__(self) -> None:
        self._seconds = _FIRST_SECONDS

    def sleep(self) -> None:
        time.sleep(self._seconds)
        self._seconds = min(2 * self._seconds, _LONGEST_SECONDS)
