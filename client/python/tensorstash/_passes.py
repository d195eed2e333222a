"""Which epoch of a mix is read by index. Torch's DataLoader tells a dataset nothing of epochs."""

import multiprocessing.context
import multiprocessing.reduction
import multiprocessing.sharedctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

_WATCHED_MAX = 1 << 18
_CHOSEN, _PASS, _MARKS = range(3)


class Passes:
    """The epoch that `set_epoch` chose, or else a count of the passes made: each ends when an index comes again.

    With `shared`, it is one for this process and the workers that it starts. Only the first `watched` indices count.
    """

    def __init__(self, shared: bool, watched: int) -> None:
        self._shared = shared
        size = _MARKS + min(watched, _WATCHED_MAX)
        self._memory: Any = multiprocessing.sharedctypes.RawArray("Q", size) if shared else [0] * size
        """The chosen epoch plus one, the pass, and for each index the last pass that read it plus one."""

    @property
    def chosen(self) -> int | None:
        return self._memory[_CHOSEN] - 1 if self._memory[_CHOSEN] else None

    def choose(self, epoch: int) -> None:
        self._memory[_CHOSEN] = epoch + 1

    def count(self, positions: Sequence[int]) -> int:
        """The pass that these reads belong to. It needs no lock: workers that find one end all write the same."""
        if len(self._memory) == _MARKS:
            return 0
        marks = np.frombuffer(self._memory, np.uint64)[_MARKS:]
        watched = [position for position in positions if position < len(marks)]
        number: int = self._memory[_PASS]
        if (marks[watched] == number + 1).any():
            number = self._memory[_PASS] = number + 1
        marks[watched] = number + 1
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (self._shared, len(self._memory) - _MARKS, self._memory[:_MARKS])


def _copy(shared: bool, watched: int, head: list[int]) -> Passes:
    passes = Passes(shared, watched)
    passes._memory[:_MARKS] = head
    return passes


def _reduce_for_process(passes: Passes) -> tuple[Any, ...]:
    """Shared memory can be passed only to a process that is being started."""
    if multiprocessing.context.get_spawning_popen() is None:
        return passes.__reduce__()
    return Passes, (False, 0), vars(passes)


multiprocessing.reduction.register(Passes, _reduce_for_process)
