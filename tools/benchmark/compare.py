"""Measure tensorstash and its peers side by side."""

import argparse
import importlib.metadata
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import report, results, selection, stores
from .figures import Bench, Effort
from .harness import TrialFailed
from .results import Cell, Results
from .stores.base import FIGURES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser, mebibytes=128)
    parser.add_argument("--figures", type=selection.names(FIGURES, {}), default=",".join(FIGURES), help="which ones")
    parser.add_argument("--repeats", type=int, default=3, help="how many timings each median is taken over")
    parser.add_argument("--window", type=float, default=0.1, help="seconds in each timing of warm reads")
    parser.add_argument("--against", type=Path, metavar="JSON", help="take the peers not measured from this run")
    parser.add_argument("--out", type=Path, default=Path("build-bench"), help="folder for the JSON, table and chart")
    parser.add_argument("--json-only", action="store_true", help="write no table or chart")


def _versions(store_names: list[str]) -> dict[str, str]:
    versions = {p: importlib.metadata.version(p) for name in store_names for p in stores.STORES[name].packages}
    if stores.VALKEY.keys() & store_names:
        from .stores.valkey import server_program

        banner = subprocess.check_output([server_program(), "--version"], text=True).split()
        versions[banner[0]] = banner[2].removeprefix("v=")
    return versions


def _measure(bench: Bench, figures: list[str]) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    # Warm reads come first, on the page cache as the write left it. Size comes last, as it may replace the dataset.
    for figure in ("write", "warm", "get", "cold", "size"):
        if figure in figures and figure in bench.store_type.figures:
            try:
                cells[figure] = bench.measure(figure)
            except TrialFailed as error:
                print(f"{figure} failed: {error}", file=sys.stderr)
                cells[figure] = {"error": str(error).strip().splitlines()[-1]}
    return cells


def _summary(figure: str, cell: Cell) -> str:
    if "value" not in cell:
        return f"{figure}: {cell.get('unsupported', 'failed')}"
    return f"{figure} {cell['value']:.2f}x" if figure == "size" else f"{figure} {cell['value'] / 1e9:.2f}"


def _measure_all(run: Results, store_names: list[str], arguments: argparse.Namespace) -> None:
    effort = Effort(arguments.repeats, arguments.window)
    store_types = {name: stores.load(name) for name in store_names}
    run["versions"] |= _versions(store_names)
    for kind in arguments.kinds:
        sample = selection.sample(kind, arguments)
        run["kinds"][kind] = {
            "elements": len(sample),
            "distinct_elements": sample.distinct_count,
            "raw_bytes": sample.raw_bytes,
            "batch_size": sample.batch_size,
        }
        for name, store_type in store_types.items():
            started = time.monotonic()
            with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
                cells = _measure(Bench(store_type, sample, Path(folder) / name, effort), arguments.figures)
            run["cells"].setdefault(kind, {})[name] = cells
            summary = "  ".join(_summary(figure, cell) for figure, cell in cells.items())
            print(f"{kind:18} {name:19} {summary}  ({time.monotonic() - started:.1f} s)", file=sys.stderr)
        results.save(run, arguments.out / "results.json")  # an interrupted run keeps the kinds that it finished


def _borrow_peers(run: Results, earlier: Results) -> None:
    borrowed = [name for name in stores.GROUPS["peers"] if not any(name in cells for cells in run["cells"].values())]
    for kind, cells in run["cells"].items():
        cells |= {name: figures for name, figures in earlier["cells"].get(kind, {}).items() if name in borrowed}
    run["borrowed"] = [name for name in borrowed if any(name in cells for cells in run["cells"].values())]
    run["versions"] = earlier["versions"] | run["versions"]


def run(arguments: argparse.Namespace) -> int:
    path = arguments.out / "results.json"
    earlier = results.load(arguments.against) if arguments.against else None
    if earlier and (earlier["mebibytes"], earlier["seed"]) != (arguments.mebibytes, arguments.seed):
        sys.exit(f"{arguments.against} was measured with --mebibytes {earlier['mebibytes']:g} --seed {earlier['seed']}")
    if earlier and arguments.against.resolve() == path.resolve():
        sys.exit(f"this run would overwrite {arguments.against}: choose another --out")

    arguments.scratch.mkdir(parents=True, exist_ok=True)
    this_run = results.new(arguments.mebibytes, arguments.seed)
    here, elsewhere = selection.split(arguments.stores)
    _measure_all(this_run, here, arguments)
    status = 0
    if elsewhere:
        with tempfile.TemporaryDirectory() as folder:
            status = selection.delegate(elsewhere, "--json-only", "--out", folder)
            results.merge(this_run, results.load(Path(folder) / path.name))
    if earlier and not arguments.json_only:
        _borrow_peers(this_run, earlier)
    results.save(this_run, path)
    if not arguments.json_only:
        report.write(this_run, arguments.out)
    cells = (cell for kind in this_run["cells"].values() for store in kind.values() for cell in store.values())
    return status or int(any("error" in cell for cell in cells))
