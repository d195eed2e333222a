"""The JSON of a run, from which every table and chart is made."""

import datetime
import json
import platform
from pathlib import Path
from typing import Any, TypedDict

import psutil

from .harness import CORES


class Cell(TypedDict, total=False):
    """One figure of one store on one kind. It has `value`, `unsupported` or `error`."""

    value: float  # raw bytes a second, or for "size" raw bytes per byte on disk: more is always better
    unsupported: str
    error: str
    setting: dict[str, Any]
    repeats: list[float]
    cpu_seconds_per_gb: float
    peak_bytes: int
    disk_bytes: int
    raw_bytes: int


class KindFacts(TypedDict):
    elements: int
    distinct_elements: int
    raw_bytes: int
    batch_size: int


class Results(TypedDict):
    date: str
    machine: str
    mebibytes: float
    seed: int
    versions: dict[str, str]
    kinds: dict[str, KindFacts]
    cells: dict[str, dict[str, dict[str, Cell]]]  # by kind, store and figure
    borrowed: list[str]  # the stores with figures from an earlier run


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = psutil.virtual_memory().total / 2**30
    return f"{next(models, platform.machine())}, {CORES} cores, {memory:.0f} GiB, Python {platform.python_version()}"


def new(mebibytes: float, seed: int) -> Results:
    date = datetime.date.today().isoformat()
    return Results(
        date=date, machine=machine(), mebibytes=mebibytes, seed=seed, versions={}, kinds={}, cells={}, borrowed=[]
    )


def cell(results: Results, kind: str, store: str, figure: str) -> Cell:
    """Empty where nothing was measured."""
    return results["cells"].get(kind, {}).get(store, {}).get(figure, {})


def merge(results: Results, other: Results) -> None:
    results["versions"] |= other["versions"]
    results["kinds"] |= other["kinds"]
    for kind, stores in other["cells"].items():
        results["cells"].setdefault(kind, {}).update(stores)


def save(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


def load(path: Path) -> Results:
    results: Results = json.loads(path.read_text())
    return results
