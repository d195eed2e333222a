"""Make the tables and the chart from the JSON of a run."""

import argparse
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import results, targets
from .results import Cell, Results, cell
from .stores import STORES

SPEEDS = {
    "warm": "Shuffled batches, warm page cache",
    "cold": "Shuffled batches, cold page cache",
    "write": "Durable write",
    "get": "Single random elements",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("json", type=Path, help="the results.json of a run")
    parser.add_argument("--out", type=Path, help="folder for the table and chart, if not the JSON's own")


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.3g}x"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _targets_table(run: Results) -> str:
    rows = []
    for target in targets.TARGETS:
        ratios = {kind: ratio for kind, (ratio, _) in target.ratios(run).items()}
        mean = worst = ""
        verdict = "not measured"
        if ratios:
            mean = f"{statistics.geometric_mean(ratios.values()):.2f}x"
            worst = "{:.2f}x ({})".format(*min((ratio, kind) for kind, ratio in ratios.items()))
            verdict = _verdict(target.met(list(ratios.values())))
            if len(ratios) < len(run["kinds"]):
                verdict += f" on {len(ratios)} of {len(run['kinds'])} kinds"
        rows.append(
            [target.title, target.rivals_title, _times(target.mean), mean, _times(target.floor), worst, verdict]
        )
    if ratio := cell(run, "photos_f32", "tensorstash", "size").get("value"):
        goal = targets.PHOTOS_F32_RATIO_MIN
        rows.append(
            ["Smaller on disk, photos_f32", "raw", _times(goal), f"{ratio:.2f}x", "", "", _verdict(ratio >= goal)]
        )
    if size := cell(run, "noise", "tensorstash", "size").get("disk_bytes"):
        raw, allowed = run["kinds"]["noise"]["raw_bytes"], targets.noise_allowance(run)
        growths = (f"{allowed / raw - 1:+.2%}", f"{size / raw - 1:+.2%}")
        rows.append(["Growth of noise", "raw", *growths, "", "", _verdict(size <= allowed)])
    return table(["Figure", "Against", "Target", "Measured", "Floor", "Worst kind", "Result"], rows)


def _ratios_table(run: Results) -> str:
    rows = []
    for target in targets.TARGETS:
        if ratios := target.ratios(run):
            texts = {kind: f"{ratio:.2f}x" for kind, (ratio, _) in ratios.items()}
            rows.append([f"{target.title}, against {target.rivals_title}", *(texts.get(k, "") for k in run["kinds"])])
    return table(["Figure", *run["kinds"]], rows)


def _losses(run: Results) -> str:
    rows = [
        [target.title, kind, STORES[rival].title, f"{1 / ratio:.2f}x"]
        for target in targets.TARGETS
        for kind, (ratio, rival) in target.ratios(run).items()
        if ratio < 1
    ]
    return table(["Figure", "Kind", "Winner", "By"], rows) if rows else "Nowhere among the ratios above."


def _figure_table(run: Results, figure: str, show: Callable[[Cell, str], str]) -> str:
    def text(kind: str, store: str) -> str:
        found = cell(run, kind, store, figure)
        if "value" in found:
            return show(found, kind)
        return "**failed**" if "error" in found else f"_{found['unsupported']}_" if found else ""

    rows = [[entry.title, *(text(kind, name) for kind in run["kinds"])] for name, entry in STORES.items()]
    return table(["Store", *run["kinds"]], (row for row in rows if any(row[1:])))


def _sections(run: Results) -> dict[str, str]:
    def speed(found: Cell, _: str) -> str:
        return number(found["value"] / 1e9)

    def latency(found: Cell, kind: str) -> str:
        facts = run["kinds"][kind]
        return number(facts["raw_bytes"] / facts["elements"] / found["value"] * 1e6)

    def cost(found: Cell, _: str) -> str:
        return f"{found['cpu_seconds_per_gb']:.2f} / {found['peak_bytes'] / 2**20:.0f}"

    measured = {figure for stores in run["cells"].values() for cells in stores.values() for figure in cells}
    speeds = {figure: title for figure, title in SPEEDS.items() if figure in measured}
    sections = {"Ratios by kind": _ratios_table(run), "Where a peer wins": _losses(run)}
    for figure, title in speeds.items():
        unit, show = ("µs each", latency) if figure == "get" else ("GB/s of raw data", speed)
        sections[f"{title} ({unit})"] = _figure_table(run, figure, show)
    if "size" in measured:
        sections["Raw size over size on disk"] = _figure_table(run, "size", lambda found, _: f"{found['value']:.2f}")
    for figure, title in speeds.items():
        sections[f"{title}: CPU seconds a GB / peak MiB"] = _figure_table(run, figure, cost)
    sections["Datasets"] = table(
        ["Kind", "Elements", "Before the source repeats", "Raw MiB", "Batch size"],
        (
            [
                k,
                f"{f['elements']:,}",
                f"{f['distinct_elements']:,}",
                f"{f['raw_bytes'] / 2**20:.0f}",
                str(f["batch_size"]),
            ]
            for k, f in run["kinds"].items()
        ),
    )
    return sections


def markdown(run: Results) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in sorted(run["versions"].items()))
    parts = ["# Benchmark results", f"{run['date']}. {run['machine']}.\n{versions}."]
    if run["borrowed"]:
        parts.append(f"**From an earlier run, so the ratios are rough:** {', '.join(run['borrowed'])}.")
    parts += ["## Targets", f"Geometric means over {', '.join(run['kinds'])}.", _targets_table(run)]
    parts += [f"## {title}\n\n{body}" for title, body in _sections(run).items()]
    return "\n\n".join(parts) + "\n"


def write(run: Results, folder: Path) -> None:
    from . import chart  # the frameworks' environment has no matplotlib, and draws nothing

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(markdown(run), encoding="utf-8")
    chart.draw(run, [folder / "chart.svg", folder / "chart.png"])
    print(_targets_table(run), _ratios_table(run), f"All tables and the chart are in {folder}.", sep="\n\n")


def run(arguments: argparse.Namespace) -> int:
    write(results.load(arguments.json), arguments.out or arguments.json.parent)
    return 0
