"""Shuffled batches for training."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tensorstash import _core, _hosts, _order, _torch
from tensorstash._batching import BatchOptions
from tensorstash._errors import DataLoss, InvalidArgument

if TYPE_CHECKING:
    from tensorstash._view import View


def _place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size is not None and (rank is not None or world_size == 1):
        return rank or 0, world_size
    launched = _hosts.launched_as()
    if launched is None and world_size is not None:
        raise InvalidArgument(f"world_size={world_size} needs rank= too, as this process was not launched with one")
    launched_rank, launched_size = launched or (0, 1)
    return launched_rank if rank is None else rank, launched_size if world_size is None else world_size


class Loader:
    """Gives a view's batches, made ahead on other threads or processes; from `View.loader`.

    A loop goes on from where the loader stands to the end of that epoch, and leaves it at the start of the next.
    So after an early `break`, the next loop gives the rest of the same epoch, unless `set_epoch` is called first.
    """

    def __init__(
        self,
        view: "View",
        options: BatchOptions,
        batch_size: int,
        shuffle: bool | str,
        window: int | None,
        seed: int,
        rank: int | None,
        world_size: int | None,
        last: str,
        workers: int,
        pin_memory: bool,
    ) -> None:
        if last not in ("short", "drop"):
            raise InvalidArgument(f'last must be "short" or "drop", not {last!r}')
        self._view = view
        self._options = options
        self._batch_size = batch_size
        self._shuffle = _order.shuffle_from(shuffle)
        if window is not None and self._shuffle != "blocks":
            raise InvalidArgument(f'window= is for shuffle="blocks", not shuffle={self._shuffle}')
        self._window = None if window is None else _core.count(window, "window")
        self._blocks = _order.blocks_of(view) if self._shuffle == "blocks" else None
        if seed is None:
            raise TypeError("seed must be an integer, the same on every rank")
        self._seed = operator.index(seed) % 2**64
        self._rank, self._world_size = _place_in_world(rank, world_size)
        self._drop_last = last == "drop"
        self._workers = _core.count(workers, "workers")
        self._batcher = _core.Batcher(*options, _torch.pinned_allocator() if pin_memory else None)
        self._native: tuple[_core.View, int, _core.Loader] | None = None

        self._epoch = 0
        self._position = 0
        self._phases: _order.Phases = []
        self._just_restored = False
        # Of the loop that is under way, which began at `_position`:
        self._plan: _core.Epoch | None = None
        self._given = 0

        # Wrong options are better found now than at the first batch.
        plan = self._plan_from(0, 0, [])
        self._native_loader()
        if self._shuffle:
            _order.warn_of_thrashing(view, None if self._blocks is None else plan.room_bytes_needed())

    @property
    def dataset(self) -> "View":
        return self._view

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def world_size(self) -> int:
        return self._world_size

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is under way, or else of the next one."""
        return self._epoch

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return self._plan_from(0, 0, []).steps()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch; but in the epoch that `load_state_dict` has just restored, stays in place."""
        epoch = _core.count(epoch, "the epoch")
        if not (self._just_restored and epoch == self._epoch):
            self._move_to(epoch, 0, [])

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands after the batches that it has given: small, JSON, and the same on every rank."""
        state: dict[str, Any] = {
            "data": self._view._identity(),
            "shuffle": self._shuffle,
            "seed": self._seed,
            "epoch": self._epoch,
            "position": self._position if self._plan is None else self._plan.position_after(self._given),
        }
        if self._shuffle == "blocks":
            phases = self._phases if self._plan is None else self._plan.phases_after(self._given)
            fills = None if self._blocks is None else list(self._blocks.versions)
            state |= {"window": self._window, "fills": fills, "phases": _order.phases_as_json(phases)}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state_dict`, with its seed, whatever batch size and world size it was taken with."""
        own = self.state_dict()
        for name in ("shuffle", "window"):
            if isinstance(state, Mapping) and name in state and state[name] != own.get(name):
                raise InvalidArgument(f"this state was taken with {name}={state[name]!r}, not {own.get(name)!r}")
        if not isinstance(state, Mapping) or not own.keys() <= state.keys():
            raise InvalidArgument(f"this is no loader's state, which is a dict of {', '.join(own)}")
        if state["data"] != own["data"]:
            raise InvalidArgument(
                f"this state was taken from other data: {state['data']!r}, not {own['data']!r}. The dataset was "
                "written again, or is another dataset or view"
            )
        if state.get("fills") != own.get("fills") and state["position"] != 0:
            raise InvalidArgument(
                "this state was taken in the middle of an epoch, and since then the cache was pushed, or filled again, "
                'which changes the order of shuffle="blocks"'
            )
        seed = operator.index(state["seed"]) % 2**64
        epoch, position = (_core.count(state[name], f"the state's {name}") for name in ("epoch", "position"))
        phases = _order.phases_from(state.get("phases", []))
        self._plan_from(epoch, position, phases)
        self._seed = seed
        self._move_to(epoch, position, phases)
        self._just_restored = True

    def __iter__(self) -> Iterator[Any]:
        self._end_loop()
        plan = self._plan = self._plan_from(self._epoch, self._position, self._phases)
        self._given = 0
        self._just_restored = False
        try:
            with self._batches(plan) as next_batch:
                for given in range(1, plan.steps() + 1):
                    if self._plan is not plan:
                        raise InvalidArgument(
                            "a newer loop over this loader has begun, or it was moved to another place; make a loader "
                            "for each loop that runs"
                        )
                    batch = next_batch()
                    self._given = given
                    yield batch
                    del batch  # Its memory may serve the next one.
        finally:
            if self._plan is plan:
                self._end_loop()

    def _end_loop(self) -> None:
        if self._plan is None:
            return
        if self._given == self._plan.steps():
            self._move_to(self._epoch + 1, 0, [])
        else:
            self._move_to(self._epoch, self._plan.position_after(self._given), self._plan.phases_after(self._given))

    def _move_to(self, epoch: int, position: int, phases: _order.Phases) -> None:
        self._epoch, self._position, self._phases = epoch, position, phases
        self._plan, self._just_restored = None, False

    def _plan_from(self, epoch: int, position: int, phases: _order.Phases) -> _core.Epoch:
        stored = self._blocks.stored if self._blocks else None if self._shuffle else self._view._stored()
        return _core.Epoch(self._native_order(), stored, len(self._view), epoch, position, phases)

    def _native_order(self) -> _core.Order:
        shuffle, window = _core.Shuffle.full if self._shuffle else _core.Shuffle.none, None
        if self._blocks is not None:
            shuffle, window = _core.Shuffle.blocks, self._window
        return _core.Order(self._batch_size, shuffle, window, self._seed, self._rank, self._world_size, self._drop_last)

    def _native_loader(self) -> _core.Loader | None:
        view = self._view._native()
        if view is None:
            return None
        if self._native is None or self._native[:2] != (view, self._seed):
            self._native = view, self._seed, _core.Loader(view, self._batcher, self._native_order())
        return self._native[2]

    @contextlib.contextmanager
    def _batches(self, plan: _core.Epoch) -> Iterator[Callable[[], Any]]:
        """What gives each next batch, by the quickest way that is open in this epoch."""
        view = self._view if self._blocks is None else self._view._unrolled()
        epoch, seed = self._epoch, self._seed
        native = self._native_loader()

        def read_in_python() -> Any:
            positions = plan.indices_of(self._given)
            return self._batcher.collate(view._to_collate(positions, epoch, seed), positions)

        def read_or_recompute() -> Any:
            assert native is not None
            try:
                return native.next()
            except DataLoss:
                batch = read_in_python()
                native.seek(epoch, plan.position_after(self._given + 1), plan.phases_after(self._given + 1))
                return batch

        if native is not None:
            native.seek(epoch, self._position, self._phases)
            yield read_or_recompute if self._view._open_layout else native.next
        elif self._workers == 0:
            yield read_in_python
        else:
            from tensorstash import _workers

            batches = _workers.batches(view, self._options, self._batcher, plan, epoch, seed, self._workers)
            with contextlib.closing(batches):
                yield batches.__next__

    def __repr__(self) -> str:
        return (
            f"<tensorstash.Loader: {len(self):,} batches of {self.batch_size}, rank {self.rank} of {self.world_size}>"
        )
