"""The contents of functions, classes and modules."""

import argparse
import collections
import contextlib
import dataclasses
import functools
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tensorstash import _hosts
from tensorstash._fingerprint_bytecode import Import, Reading, Use, read_code
from tensorstash._fingerprint_graph import Contents, Edge, Role, Tally, digest_of
from tensorstash._fingerprint_libraries import library_of_file, library_of_module

_MEMO_NAME = re.compile(r"cache|memo(?!ry)", re.IGNORECASE)
_READS_FILES = re.compile(r"open|load|read|glob|listdir|scandir|walk|iterdir|file|path|memmap|decode_", re.IGNORECASE)
_CLASS_BOOKKEEPING = re.compile(
    r"_abc_impl|__(dict|weakref|doc|module|firstlineno|static_attributes|slotnames|parameters|orig_bases|signature"
    r"|annotat\w+|dataclass_\w+|pydantic_\w+|type_params)__"
)
_TALLIES = (int, float, list, set, dict, collections.deque)


@dataclasses.dataclass
class Survey:
    """What the user's code that has been reached so far does, taken together."""

    digests: dict[str, set[bytes]] = dataclasses.field(default_factory=lambda: collections.defaultdict(set))
    libraries: dict[str, str] = dataclasses.field(default_factory=dict)
    attributes_read: set[str] = dataclasses.field(default_factory=set)
    reads_files: bool = False

    def note_library(self, library: str) -> str:
        self.libraries[re.split("[- ]", library)[0]] = library
        return library


def _is_tally(value: object) -> bool:
    """Whether adding to `value` can have no other effect."""
    return isinstance(value, _TALLIES) or type(value).__module__ == "multiprocessing.sharedctypes"


def attribute_edge(prefix: str, name: str, value: object, recorded: set[str]) -> Edge:
    return (Tally if name in recorded and _is_tally(value) else Edge)(prefix + name, value)


def is_memo(name: str, value: object, filled: set[str]) -> bool:
    return isinstance(value, dict) and name in filled and _MEMO_NAME.search(name) is not None


@functools.lru_cache(maxsize=1024)
def scratch_attributes(cls: type) -> tuple[set[str], set[str]]:
    """The attributes that the user's methods of `cls` add to, or fill like a memo, and no library base uses."""
    recorded: set[str] = set()
    filled: set[str] = set()
    inherited: set[str] = set()
    for base in cls.__mro__:
        for name, member in vars(base).items():
            method = member.fget if isinstance(member, property) else member
            if not isinstance(method, types.FunctionType):
                continue
            if library_of_file(method.__code__.co_filename):
                inherited.update(method.__code__.co_names if library_of_module(base.__module__) else ())
            elif name != "__init__":
                recorded |= read_code(method.__code__).attributes_recorded
                filled |= read_code(method.__code__).looked_up_and_filled
    return recorded - inherited, filled - inherited


def _module_name(name: object) -> str:
    return "__main__" if name == "__mp_main__" else str(name)


def _is_importable(value: Any) -> bool:
    found: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def module_contents(module: types.ModuleType, survey: Survey) -> Contents:
    if library := library_of_module(module.__name__):
        return Contents(("module", module.__name__, survey.note_library(library)))
    if (file := vars(module).get("__file__") or "").endswith(".so"):
        return Contents("extension", strings=[file], role=Role.PATH)
    names = sorted(name for name in vars(module) if not name.startswith("__"))
    prefix = f"global {_module_name(module.__name__)}."
    return Contents(("module", names), [Edge(prefix + name, vars(module)[name]) for name in names])


def compiled_contents(value: Any, name: str, survey: Survey) -> Contents:
    """Of a function or constant that is known by its name in a module."""
    module = getattr(value, "__module__", None) or getattr(value, "__objclass__", type(value)).__module__
    if library := library_of_module(module):
        return Contents(("named", module, name, survey.note_library(library)))
    return Contents(("named", name), [Edge("", sys.modules.get(module))])


def class_contents(cls: type, survey: Survey) -> Contents:
    library = library_of_module(cls.__module__)
    # A class that a library makes at run time, as `make_dataclass` does, may hold anything.
    if library and (_is_importable(cls) or not any(isinstance(v, types.FunctionType) for v in vars(cls).values())):
        return Contents(("class", cls.__module__, cls.__qualname__, survey.note_library(library)))
    recorded, filled = scratch_attributes(cls)
    members = {
        name: value
        for name, value in sorted(vars(cls).items())
        if not _CLASS_BOOKKEEPING.fullmatch(name) and not is_memo(name, value, filled)
    }
    prefix = f"global {_module_name(cls.__module__)}.{cls.__qualname__}."
    edges = [attribute_edge(prefix, name, value, recorded) for name, value in members.items()]
    edges += [Edge("", base) for base in (type(cls), *cls.__bases__)]
    module = sys.modules.get(cls.__module__)
    if not library and str(getattr(module, "__file__", "")).endswith(".so"):
        edges = [Edge("", module)]
    return Contents(("class", cls.__name__, list(members)), edges)


def function_contents(function: types.FunctionType, survey: Survey) -> Contents:
    code = function.__code__
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    title = f"{_module_name(function.__module__)}.{function.__qualname__}"
    edges = [Edge(f"defaults of {title}", (function.__defaults__, function.__kwdefaults__))]

    if library := library_of_file(code.co_filename):
        label = ("function", code.co_name, function.__qualname__, survey.note_library(library))
        if library_of_module(function.__module__) and _is_importable(function):
            return Contents((label, function.__module__))
        # A decorator's wrapper, or a function made to order.
        edges += [Edge(f"variable {name} of {title}", value) for name, value in cells.items()]
        if registry := vars(function).get("registry"):  # of functools.singledispatch
            edges = [Edge("", dict(registry))]
        return Contents((label, code.co_firstlineno), [*edges, Edge("", vars(function).get("__wrapped__"))])

    reading = read_code(code)
    survey.attributes_read |= reading.attributes_read
    survey.attributes_read.update(constant for constant in reading.constants if isinstance(constant, str))
    survey.reads_files = survey.reads_files or any(map(_READS_FILES.search, reading.names))
    steps = digest_of(reading.steps)
    constants = [sorted(map(repr, c)) if isinstance(c, frozenset) else repr(c) for c in reading.constants]
    survey.digests[f"code of {title}"].add(digest_of((steps, constants)))

    reached = dict(_reached(function, title, reading, cells))
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    reached |= dict(_surroundings(reading, [*reached.values(), *defaults]))
    edges += [Edge("", reading.constants, Role.LABEL), Edge("", list(vars(function)), Role.TEXT)]
    edges += [attribute_edge(f"global {title}.", *item, reading.attributes_recorded) for item in vars(function).items()]
    edges += [Edge(name, value) for name, value in reached.items()]
    return Contents(("function", function.__name__, steps, [name.rpartition(".")[2] for name in reached]), edges)


def _reached(
    function: types.FunctionType, title: str, reading: Reading, cells: Mapping[str, object]
) -> Iterator[tuple[str, object]]:
    """The values from outside that a function uses, each under a name for messages."""
    scope = function.__globals__
    prefix = f"global {_module_name(scope.get('__name__'))}."
    for use in reading.uses:
        variables = scope if use.is_global else cells
        if use.name in variables and use.name not in ("__name__", "__doc__"):
            name, value = _follow(use, variables[use.name])
            if use.name == "__file__":
                yield "folder of the code.__file__", _sibling_files(str(value), reading)
            elif not (use.only_records and _is_tally(value)) and not is_memo(name, value, reading.looked_up_and_filled):
                yield (prefix if use.is_global else f"variable {title}.") + name, value

    for statement in reading.imports:
        imported = _import(statement, scope)
        uses = [use for use in reading.uses if use.name == statement.variable]
        for use in uses or [Use(statement.variable, False, (), False)]:
            name, value = _follow(use, imported)
            yield f"import {statement.module} in {title}.{statement.module.replace('.', '/')}:{name}", value

    words = [constant for constant in reading.constants if isinstance(constant, str)]
    if any(use.is_global and use.name in ("globals", "eval", "exec") for use in reading.uses):
        for name, value in sorted(scope.items()):
            if name in words or (isinstance(value, type | types.FunctionType) and not name.startswith("_")):
                yield prefix + name, value


def _surroundings(reading: Reading, values: Iterable[object]) -> Iterator[tuple[str, object]]:
    """What a function asks of its process. A variable may be named by a constant, or by one of `values`."""
    if reading.names & {"environ", "getenv"}:
        words = (word for word in (*reading.constants, *values) if isinstance(word, str))
        yield from ((f"environment.{word}", os.environ[word]) for word in words if word in os.environ)
    # Code that asks for both takes a share of the data. The rank alone more often chooses a device, or who logs.
    if {"get_rank", "get_world_size"} <= reading.names and (place := _hosts.launched_as()) not in (None, (0, 1)):
        yield "rank and world size", place


def _sibling_files(file: str, reading: Reading) -> list[str]:
    """What code that mentions `__file__` may open beside itself."""
    words = [word.strip("/") for word in reading.constants if isinstance(word, str) and word.strip("./")]
    return list(filter(os.path.exists, (os.path.join(os.path.dirname(file), word) for word in words)))


def _follow(use: Use, value: object) -> tuple[str, object]:
    """Narrows `module.name` and `args.name` to the attribute, so that the rest of the namespace does not count."""
    name = use.name
    for attribute in use.attributes:
        is_users_module = isinstance(value, types.ModuleType) and not library_of_module(value.__name__)
        is_namespace = is_users_module or type(value) in (argparse.Namespace, types.SimpleNamespace)
        if not is_namespace or attribute not in vars(value):
            break
        name, value = f"{name}.{attribute}", vars(value)[attribute]
    return name, value


def _import(statement: Import, scope: dict[str, Any]) -> object:
    """Runs an import of the user's code. A library is left unimported."""
    if statement.level == 0 and (library := library_of_module(statement.module.partition(".")[0])):
        return library
    try:
        module = __import__(statement.module, scope, None, statement.from_list, statement.level)
        return functools.reduce(getattr, statement.attributes, module)
    except (ImportError, AttributeError):
        return None
