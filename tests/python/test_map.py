import multiprocessing
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import tensorstash as ts
from elements import assert_same


def draws(_):
    return np.array([random.random(), np.random.rand(), torch.rand((), dtype=torch.float64).item()])


def epoch(loader):
    return np.concatenate(list(loader))


def all_differ(*arrays):
    return len(np.unique(arrays)) == np.size(arrays)


@pytest.fixture
def view(store):
    return store(range(10)).map(draws)


def test_draws_differ_between_elements_epochs_and_seeds_and_repeat_on_a_rerun(view):
    loader = view.loader(4, shuffle=False)
    first, second = epoch(loader), epoch(loader)
    assert all_differ(first, second, epoch(view.loader(4, shuffle=False, seed=1)))
    assert all_differ(epoch(view.select([3] * 5).loader(5)))
    assert all_differ(epoch(view.map(lambda inner: np.stack([inner, draws(0)])).loader(5)))
    rerun = view.loader(3, shuffle=False, workers=2)
    assert_same([epoch(rerun), epoch(rerun)], [first, second])
    assert_same(np.sort(epoch(view.loader(4)), axis=0), np.sort(first, axis=0))


def test_the_callers_generators_are_left_as_they_were(view):
    def draws_after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        random.gauss(0, 1), np.random.randn()  # Each keeps a second value for the next call.
        work()
        return random.gauss(0, 1), np.random.randn(), *draws(0)

    def read():
        view[0], view.batch([1]), list(view.loader(3))
        with pytest.raises(ZeroDivisionError):
            view.map(lambda _: 1 / 0)[0]

    assert draws_after(read) == draws_after(lambda: None)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_draws_differ_between_epochs_under_torchs_data_loader(store, workers, persistent):
    def run():
        options = {"num_workers": workers, "persistent_workers": persistent}
        generator = torch.Generator().manual_seed(0)
        loader = torch.utils.data.DataLoader(store(range(8)).map(draws), 2, generator=generator, **options)
        return [epoch(loader), epoch(loader)]

    first = run()
    assert all_differ(*first)
    assert_same(run(), first)


def rich(number):
    element = {
        "x": torch.full((300, 300), number),
        "y": np.arange(number),
        "name": str(number),
        "z": np.ones((2, number)),
    }
    return element | {"odd": number} if number % 2 else element


def test_workers_give_the_same_batches(store):
    view = store(range(9)).map(rich)
    options = {"pad": {"z": ts.Pad(-1, lengths="n", axis=1)}, "ragged": ["y", "odd"], "rank": 1, "world_size": 2}
    for batch_size in (1, 2):
        assert_same(list(view.loader(batch_size, workers=2, **options)), list(view.loader(batch_size, **options)))
    assert os.getpid() not in epoch(view.map(lambda _: os.getpid()).loader(1, workers=2))


@pytest.mark.parametrize(
    ("function", "error"), [(lambda n: {}[n], KeyError), (np.zeros, ts.InvalidArgument), (os._exit, ts.Unavailable)]
)
def test_a_workers_failure_reaches_the_caller(store, function, error):
    loader = store(range(9)).map(function).loader(2, workers=2)
    with pytest.raises(error):
        list(loader)
    assert loader.state_dict()["position"] == 0 and not multiprocessing.active_children()


def test_a_break_ends_workers_that_are_busy(store):
    for _ in store(range(9)).map(lambda n: time.sleep(n * 3600)).loader(1, shuffle=False, workers=2):
        break
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_start_in_any_way_and_end_with_their_parent(store, stash, method):
    program = (
        "import multiprocessing, os, sys, tensorstash as ts; multiprocessing.set_start_method(sys.argv[1]); "
        "view = ts.connect(sys.argv[2]).dataset(sys.argv[3]).map(abs); "
        "batches = iter(view.loader(2, shuffle=False, workers=2)); print(next(batches), flush=True); os._exit(0)"
    )
    command = [sys.executable, "-c", program, method, stash.address, store(range(-9, 0)).name]
    # The output ends only when the workers, which share it, have gone.
    assert subprocess.run(command, capture_output=True, timeout=60).stdout == b"[9 8]\n"


class Filling(ts.View):
    """Stands for a cache: computed in Python until a sealed dataset takes over."""

    sealed = None

    def __init__(self, elements):
        self.elements, self.computed = elements, 0

    def __len__(self):
        return len(self.elements)

    def __getitems__(self, indices):
        positions = self._positions(indices)
        self.computed += len(positions)
        return [self.elements[i] for i in positions]

    def _identity(self):
        return "filling"

    def _sealed(self):
        return self.sealed


def test_a_sealed_dataset_takes_over_with_the_same_layout(store):
    elements = [{"x": np.arange(i // 2 + 1), "y": i if i < 4 else 0.5} for i in range(6)]
    filling = Filling(elements)
    loaders = [filling[:].loader(2, shuffle=False), filling.pack("x", 2).loader(2, shuffle=False)]
    before = [*map(list, loaders), filling.batch([])]
    filling.sealed, filling.computed = store(elements), 0
    assert_same([*map(list, loaders), filling.batch([])], before)
    with pytest.raises(ts.InvalidArgument, match=r"ragged=.*pad="):
        filling.batch([0, 2])
    assert filling.computed == 0


def test_damage_in_the_sealed_dataset_is_read_the_slow_way(daemons, tmp_path):
    elements = [np.random.default_rng(i).bytes(1000) for i in range(6)]
    stash = daemons.serve(tmp_path)
    with stash.writer("damaged", codec="none", filters=False) as writer:
        writer.append_batch(elements)
    (segment,) = tmp_path.rglob("*.segment")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(elements[3]))
        file.write(bytes([elements[3][0] ^ 1]))
    filling = Filling(elements)
    filling.sealed = stash.dataset("damaged")
    assert list(filling.loader(2, shuffle=False)) == [elements[:2], elements[2:4], elements[4:]]
    assert filling.computed == 2
    assert filling.batch([3]) == list(filling[3:4]) == [elements[3]]
    with pytest.raises(ts.DataLoss, match=r"damaged.*element 3"):
        list(ts.mix([filling.sealed[:2], filling.sealed]).loader(8))
