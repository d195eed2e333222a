"""Tells installed libraries, which count by name and version, from the user's code."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import xxhash

from tensorstash._core import __version__

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def library_of_module(name: str | None) -> str | None:
    """The library and version that a module belongs to, or None for the user's own. Imports nothing."""
    top = (name or "builtins").partition(".")[0]
    if top in ("__main__", "__mp_main__"):
        return None
    if top == "tensorstash":
        return f"tensorstash {__version__}"
    if module := sys.modules.get(name or top) or sys.modules.get(top):
        attributes = vars(module)
        file = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
        if not (isinstance(file, str) and os.path.isabs(file)) and top != name and top in sys.modules:
            return library_of_module(top)
    elif spec := importlib.util.find_spec(top):
        file = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    else:
        file = None
    if file is None:
        return "python" if top in sys.stdlib_module_names else None
    return library_of_file(file)


@functools.cache
def library_of_file(file: str) -> str | None:
    """As `library_of_module`. An editable install lies away from its metadata, and so is the user's."""
    if file.startswith("<frozen "):
        return "python"
    if not os.path.isabs(file):
        return None
    for entry in sorted((os.path.abspath(entry) for entry in sys.path), key=len, reverse=True):
        if file.startswith(entry + os.sep):
            top = file[len(entry) + 1 :].partition(os.sep)[0]
            if library := _distributions(entry, top):
                return library
            if file.startswith(_STANDARD_LIBRARY) and top.partition(".")[0] in sys.stdlib_module_names:
                return "python"
    return None


@functools.cache
def _distributions(folder: str, top: str) -> str:
    """The distributions installed in `folder` that provide its entry `top`."""
    installed = sorted(Path(folder).glob("*-*.*-info"))
    owners = [info for info in installed if info.name.partition("-")[0].lower() == top.lower()]
    owners = owners or [info for info in installed if _lists(info, top)]
    # A package installed from a folder or a repository changes without a new version number.
    return " ".join(
        info.stem + (xxhash.xxh3_64_hexdigest(_read(info / "RECORD")) if (info / "direct_url.json").exists() else "")
        for info in owners
    )


def _lists(info: Path, top: str) -> bool:
    name = os.fsencode(top)
    record = b"\n" + _read(info / "RECORD")
    return b"\n%b/" % name in record or b"\n%b," % name in record or name in _read(info / "top_level.txt").split()


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
