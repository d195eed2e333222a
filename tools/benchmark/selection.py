"""The options that choose kinds and stores, and the hand-over to the frameworks' own environment."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from . import samples, stores, variations, workloads
from .harness import isolated

KIND_GROUPS = {"main": list(workloads.KINDS), "variations": list(variations.KINDS), "all": list(samples.KINDS)}
FRAMEWORKS_PYTHON = Path(sys.prefix) / "frameworks" / "bin" / "python"  # tools/bench makes it


def names(known: Iterable[str], groups: Mapping[str, Sequence[str]]) -> Callable[[str], list[str]]:
    """An argparse type for names and groups separated by commas."""
    choices = {**{name: [name] for name in known}, **groups}

    def parse(text: str) -> list[str]:
        words = [word.strip() for word in text.split(",")]
        if unknown := [word for word in words if word not in choices]:
            raise argparse.ArgumentTypeError(f"unknown name {unknown[0]!r}; choose from {', '.join(choices)}")
        return list(dict.fromkeys(name for word in words for name in choices[word]))

    return parse


def add_arguments(parser: argparse.ArgumentParser, mebibytes: float) -> None:
    for option, known, groups, default in (
        ("--kinds", samples.KINDS, KIND_GROUPS, "main"),
        ("--stores", stores.STORES, stores.GROUPS, "all"),
    ):
        description = f"groups ({', '.join(groups)}) or any of {', '.join(known)}, separated by commas"
        parser.add_argument(option, type=names(known, groups), default=default, help=description)
    parser.add_argument("--mebibytes", type=float, default=mebibytes, help="raw size of each dataset")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other data of the same kinds")
    parser.add_argument("--scratch", type=Path, default=samples.CACHE, help="a folder on the disk to measure")


def split(store_names: list[str]) -> tuple[list[str], list[str]]:
    """The stores to run in this interpreter, and those for `delegate`."""
    elsewhere = [name for name in store_names if name in stores.FRAMEWORKS and FRAMEWORKS_PYTHON.exists()]
    return [name for name in store_names if name not in elsewhere], elsewhere


def delegate(store_names: list[str], *options: str) -> int:
    """Runs this command again in the frameworks' environment, on other stores. Returns its exit status."""
    command = [str(FRAMEWORKS_PYTHON), "-m", "benchmark", *sys.argv[1:], "--stores", ",".join(store_names), *options]
    return subprocess.run(command, check=False).returncode


def sample(kind: str, arguments: argparse.Namespace) -> samples.Sample:
    path = samples.cache_path(kind, arguments.mebibytes, arguments.seed)
    if not path.exists():  # in a child, since a model's threads must not be alive when measurements are forked
        for stale in path.parent.glob(f"{path.name.rpartition('-')[0]}-*"):
            stale.unlink()
        print(f"generating {kind}", file=sys.stderr)
        isolated(lambda _: samples.save(samples.generate(kind, arguments.mebibytes, arguments.seed), path))
    return samples.load(path)
