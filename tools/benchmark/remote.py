"""Time the first epoch from an S3 server, with an empty local disk, beside LitData and MosaicML Streaming."""

import argparse
import contextlib
import importlib
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from . import results, samples, seaweed, selection
from .relay import Relay
from .remote_trials import Link, Trials
from .report import table

TARGET = 2
LINKS = {"loopback": 0.0, "20 ms": 0.020}
SETTINGS = Path(__file__).with_name("remote_settings.json")
OURS, PEERS = ("tensorstash", "tensorstash-blocks"), ("litdata", "mosaic")
ENVIRONMENT = {"LITDATA_DISABLE_VERSION_CHECK": "1", "no_proxy": "*", "NO_PROXY": "*"}

Cells = dict[str, dict[str, dict[str, dict[str, Any]]]]  # by store, kind and link


class Entry(NamedTuple):
    title: str
    module: str
    class_name: str


STORES = {
    "tensorstash": Entry("tensorstash", "remote_stash", "Stash"),
    "tensorstash-blocks": Entry('tensorstash, "blocks"', "remote_stash", "StashInBlocks"),
    "litdata": Entry("LitData", "remote_peers", "LitData"),
    "mosaic": Entry("MosaicML Streaming", "remote_peers", "Mosaic"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kinds", type=selection.names(samples.KINDS, selection.KIND_GROUPS), default="main")
    parser.add_argument("--stores", type=selection.names(STORES, {"all": list(STORES)}), default="all")
    parser.add_argument("--mebibytes", type=float, default=128, help="raw size of each dataset")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other data of the same kinds")
    parser.add_argument("--repeats", type=int, default=3, help="timings for each median")
    parser.add_argument("--search", action="store_true", help=f"find the peers' best settings, for {SETTINGS.name}")
    parser.add_argument("--scratch", type=Path, default=samples.CACHE, help="a folder on the disk to measure")
    parser.add_argument("--json", type=Path, default=Path("build-bench/remote.json"), help="where all figures go")
    parser.add_argument("--bucket", help=argparse.SUPPRESS)  # of a server that the calling process has started


@contextlib.contextmanager
def links_to(endpoint: str) -> Iterator[dict[str, Link]]:
    with contextlib.ExitStack() as stack:
        relays = {name: stack.enter_context(Relay(endpoint, delay).running()) for name, delay in LINKS.items()}
        yield {name: Link(relay.endpoint if LINKS[name] else endpoint, relay) for name, relay in relays.items()}


def _measure(stores: list[str], bucket: str, scratch: Path, arguments: argparse.Namespace) -> Cells:
    endpoint, settings = os.environ["AWS_ENDPOINT_URL"], json.loads(SETTINGS.read_text())
    cells: Cells = {store: {} for store in stores}
    upload_seconds: dict[str, float] = {}
    with links_to(endpoint) as links:
        for kind in arguments.kinds:
            sample = selection.sample(kind, arguments)
            for store in stores:
                module = importlib.import_module(f".{STORES[store].module}", __package__)
                library = getattr(module, STORES[store].class_name)
                url = f"{bucket}{'tensorstash' if store in OURS else store}/{kind}"
                trials = Trials(library, sample, url, endpoint, scratch, upload_seconds)
                for name, link in links.items():
                    print(f"{kind}, {store}, {name}", file=sys.stderr)
                    key = f"{store}, {kind}, {name}"
                    setting = {option: choices[0] for option, choices in library.options.items()} | settings.get(
                        key, {}
                    )
                    if arguments.search and setting:
                        setting = settings[key] = trials.search(link, setting)
                        save_settings(settings)
                    cells[store].setdefault(kind, {})[name] = trials.measure(link, setting, arguments.repeats)
    return cells


def save_settings(settings: dict[str, Any]) -> None:
    lines = [f" {json.dumps(key)}: {json.dumps(setting)}" for key, setting in sorted(settings.items())]
    SETTINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _targets(cells: Cells) -> str:
    rows = []
    for link in LINKS:
        for ours, peer in ((ours, peer) for ours in OURS for peer in PEERS if ours in cells and peer in cells):
            seconds = {store: {k: c[link]["epoch_seconds"] for k, c in cells[store].items()} for store in (ours, peer)}
            ratios = {kind: seconds[peer][kind] / seconds[ours][kind] for kind in cells[ours]}
            mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
            verdict = "met" if mean >= TARGET else "**missed**"
            figures = f"{mean:.2f}x", f"{ratios[worst]:.2f}x ({worst})"
            rows.append([link, STORES[ours].title, STORES[peer].title, *figures, verdict])
    return table(["Link", "Reader", "Against", "Measured", "Worst kind", f"Target of {TARGET}x"], rows)


def report(cells: Cells, kinds: list[str]) -> str:
    def figure_table(text_of: Callable[[dict[str, Any]], str]) -> str:
        rows = [
            [link, STORES[store].title, *(text_of(cells[store][kind][link]) for kind in kinds)]
            for link in LINKS
            for store in cells
        ]
        return table(["Link", "Reader", *kinds], rows)

    sections = {
        "Targets": _targets(cells),
        "First epoch / first batch (ms)": figure_table(
            lambda cell: f"{cell['epoch_seconds'] * 1e3:,.0f} / {cell['first_batch_seconds'] * 1e3:,.0f}"
        ),
        "Downloaded (MB)": figure_table(lambda cell: f"{cell['bytes'] / 1e6:.1f}"),
    }
    if "tensorstash" in cells:
        pushes = [cells["tensorstash"][kind]["loopback"] for kind in kinds]
        speeds = [f"{cell['bytes'] / cell['upload_seconds'] / 1e6:.0f}" for cell in pushes]
        sections["Push on loopback (stored MB/s)"] = table(kinds, [speeds])
    return "\n\n".join(f"### {title}\n\n{text}" for title, text in sections.items())


def run(arguments: argparse.Namespace) -> int:
    if arguments.bucket:
        arguments.json.write_text(
            json.dumps(_measure(arguments.stores, arguments.bucket, arguments.scratch, arguments))
        )
        return 0
    here, elsewhere = selection.split(arguments.stores)
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder, seaweed.serve(parent=Path(folder)) as server:
        for variable in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            del os.environ[variable]
        os.environ.update(server.environment | ENVIRONMENT)
        cells = _measure(here, server.url(), Path(folder), arguments)
        if elsewhere:
            theirs = Path(folder, "peers.json")
            options = "--bucket", server.url(), "--scratch", folder, "--json", str(theirs)
            if status := selection.delegate(elsewhere, *options):
                return status
            cells |= json.loads(theirs.read_text())
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps({"machine": results.machine(), "cells": cells}, indent=1) + "\n")
    print(report(cells, arguments.kinds))
    return 0
