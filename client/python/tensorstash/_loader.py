"""Shuffled batches for training."""

import operator
import os
import sys

from tensorstash import _core
from tensorstash._errors import InvalidArgument


def _launched_as() -> tuple[int, int] | None:
    """This process's rank and world size, from torch.distributed or else from torchrun's variables."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not world_size:
        return None
    try:
        return int(rank), int(world_size)
    except ValueError:
        raise InvalidArgument(f"$RANK and $WORLD_SIZE must be integers, not {rank!r} and {world_size!r}") from None


def _place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size is not None and (rank is not None or world_size == 1):
        return rank or 0, world_size
    launched = _launched_as()
    if launched is None and world_size is not None:
        raise InvalidArgument(f"world_size={world_size} needs rank= too, as this process was not launched with one")
    launched_rank, launched_size = launched or (0, 1)
    return launched_rank if rank is None else rank, launched_size if world_size is None else world_size


class Loader(_core.Loader):
    """Gives a dataset's batches, decoded ahead on other threads; from `Dataset.loader`.

    Each loop over it is one epoch of `len(loader)` batches. After a loop that took them all, the next loop takes the
    next epoch; after one that stopped early, it takes the same epoch again from its start.
    """

    def __init__(
        self,
        dataset: _core.Dataset,
        layout: _core.Layout,
        batch_size: int,
        shuffle: bool,
        seed: int,
        rank: int | None,
        world_size: int | None,
        last: str,
    ) -> None:
        if last not in ("short", "drop"):
            raise InvalidArgument(f'last must be "short" or "drop", not {last!r}')
        rank, world_size = _place_in_world(rank, world_size)
        seed = operator.index(seed) % 2**64
        super().__init__(dataset, layout, batch_size, bool(shuffle), seed, rank, world_size, last == "drop")
        self._settings = dataset, batch_size, rank, world_size

    @property
    def dataset(self) -> _core.Dataset:
        return self._settings[0]

    @property
    def batch_size(self) -> int:
        return self._settings[1]

    @property
    def rank(self) -> int:
        return self._settings[2]

    @property
    def world_size(self) -> int:
        return self._settings[3]

    def __repr__(self) -> str:
        return (
            f"<tensorstash.Loader: {len(self):,} batches of {self.batch_size}, rank {self.rank} of {self.world_size}>"
        )
