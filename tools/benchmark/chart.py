"""The README's chart: reads, writes and size for each kind, beside the best peers."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from . import stores, targets
from .results import Results

INK, FAINT = "#1f2328", "#656d76"
SERIES = (
    ("tensorstash", ("tensorstash",), "#0b62d6"),
    ("best of LMDB and Valkey, with snappy or Blosc2", tuple(stores.COMPRESSING), "#f0a030"),
    ("LMDB, uncompressed", ("lmdb",), "#b4bcc6"),
)
PANELS = (
    ("warm", "Shuffled reads (GB/s)", 1e9, "as fast as"),
    ("write", "Durable writes (GB/s)", 1e9, "as fast as"),
    ("size", "Compression ratio on disk", 1, "the ratio of"),
)
BAR_HEIGHT = 0.27
# A fixed salt makes the same JSON give the same SVG.
STYLE: Any = {"svg.hashsalt": "tensorstash", "font.size": 9, "text.color": INK, "ytick.labelcolor": INK}


def _bars(axes: Any, run: Results, figure: str, scale: float) -> None:
    longest = 0.0
    for place, (_, store_names, colour) in enumerate(SERIES):
        for row, kind in enumerate(run["kinds"]):
            if found := targets.best(run, kind, store_names, figure):
                value = found[0] / scale
                bar = axes.barh(row + (place - 1) * BAR_HEIGHT, value, BAR_HEIGHT * 0.9, color=colour)
                label = f"{value:.1f}" if value >= 10 else f"{value:.2f}"
                axes.bar_label(bar, [label], padding=3, fontsize=7.5, color=FAINT if place else INK)
                longest = max(longest, value)
    axes.set_xlim(0, 1.15 * longest or 1)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_color("#d0d7de")


def draw(run: Results, paths: Iterable[Path]) -> None:
    with matplotlib.rc_context(STYLE):
        kinds = list(run["kinds"])
        picture = Figure(figsize=(10, 1.4 + 0.5 * len(kinds)), facecolor="white")
        picture.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
        panels = picture.subplots(1, len(PANELS), sharey=True)
        for axes, (figure, title, scale, comparison) in zip(panels, PANELS, strict=True):
            _bars(axes, run, figure, scale)
            axes.set_title(title, loc="left", weight="bold", pad=20)
            target = next(target for target in targets.TARGETS if target.figure == figure)
            if ratios := [ratio for ratio, _ in target.ratios(run).values()]:
                headline = f"{statistics.geometric_mean(ratios):.1f}x {comparison} the best compressing peer"
                axes.annotate(headline, (0, 1), (0, 6), xycoords="axes fraction", textcoords="offset points")
        panels[0].set_yticks(range(len(kinds)), kinds)
        panels[0].set_ylim(len(kinds) - 0.5, -0.5)
        handles = [Patch(color=colour, label=title) for title, _, colour in SERIES]
        caption = f"From Python; longer is better; headlines are geometric means. {run['machine']}"
        legend = picture.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, title=caption)
        legend.get_title().set(color=FAINT, fontsize=7.5)
        for path in paths:
            picture.savefig(path, dpi=150, metadata={"Date": None} if path.suffix == ".svg" else {})
