"""Check, on small datasets, that every store gives back what went in, under every setting."""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import selection, stores
from .figures import Bench, Effort, verified
from .harness import Meter, TrialFailed
from .samples import unbatch
from .stores.base import Setting, Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser, mebibytes=4)


def _settings(bench: Bench, *figures: str) -> Iterator[Setting]:
    options = {name: choices for f in figures for name, choices in bench.store_type.options(bench.sample, f).items()}
    return (dict(zip(options, choices, strict=True)) for choices in itertools.product(*options.values()))


def _read_back(store: Store, _: Meter) -> None:
    expected = store.sample.fingerprints
    store.open()
    for epoch in range(2):
        if sorted(verified(element) for batch in store.epoch() for element in unbatch(batch)) != sorted(expected):
            raise ValueError(f"epoch {epoch} differs from what was written")
    if not store.obstacle(store.sample, "get") and [verified(store.get(i)) for i in range(len(expected))] != expected:
        raise ValueError("single elements differ from what was written")


def _check(bench: Bench) -> str:
    if reason := bench.store_type.obstacle(bench.sample, "write"):
        return f"unsupported: {reason}"
    writes, reads = list(_settings(bench, "write", "size")), list(_settings(bench, "warm", "cold"))
    for write in writes:
        bench.write(bench.sample, write)
        if bench.store_type.epoch is not Store.epoch:  # the bare compressors check themselves as they write
            for read in reads if write is writes[0] else reads[:1]:
                bench.use(bench.sample, write | read, _read_back, writing=False)
    return "ok"


def run(arguments: argparse.Namespace) -> int:
    here, elsewhere = selection.split(arguments.stores)
    failed = False
    for kind in arguments.kinds:
        sample = selection.sample(kind, arguments)
        for name in here:
            with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
                try:
                    outcome = _check(Bench(stores.load(name), sample, Path(folder) / name, Effort(1, 0)))
                except TrialFailed as error:
                    outcome, failed = f"FAILED\n{error}", True
            print(f"{kind:18} {name:19} {outcome}", flush=True)
    return (selection.delegate(elsewhere) if elsewhere else 0) or int(failed)
