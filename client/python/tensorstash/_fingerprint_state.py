"""The contents of any object: what pickling it would keep, less what does not bear on a source's results."""

import copyreg
import enum
import functools
import io
import json
import operator
import os
import pathlib
import random
import re
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import xxhash

from tensorstash import _fingerprint_code as code
from tensorstash._fingerprint_arrays import READERS, subclass_edges
from tensorstash._fingerprint_graph import Contents, Edge, Refusal, Role
from tensorstash._fingerprint_libraries import library_of_module

_SCALARS = {int, float, bool, complex, types.NoneType, types.EllipsisType}
_COLUMN_ROWS_MIN = 32
_DEVICE = re.compile(r"(cuda|xpu):\d+")
_INERT = {
    "_thread": {"lock", "RLock", "_local"},
    "threading": {"Condition", "Event", "Semaphore", "Barrier"},
    "multiprocessing": {"SemLock", "Condition", "Event", "Barrier", "Pool"},
    "concurrent": {"Executor"},
    "logging": {"Logger", "LoggerAdapter", "Handler"},
    "loguru": {"Logger"},
    "filelock": {"BaseFileLock"},
    "torch": {"SummaryWriter", "ProcessGroup"},
}
# Attributes that libraries fill as they run. MONAI seeds `R` from the system, even in a pipeline that never draws.
_LIBRARY_SCRATCH = {"monai": {"R"}, "transformers": {"cache", "deprecation_warnings", "_in_target_context_manager"}}


class _Column(list[Any]):
    """One field of a long list of like records."""


def contents_of(value: Any, survey: code.Survey) -> Contents:
    cls: Any = type(value)
    if cls in _SCALARS:
        return Contents(value)
    if cls is str:
        return Contents("str", strings=[value.partition(":")[0] if _DEVICE.fullmatch(value) else value])
    if cls in (bytes, bytearray):
        return Contents((cls.__name__, xxhash.xxh3_128_digest(value)))
    if cls in (list, tuple, _Column):
        return _sequence(value)
    if cls in (dict, types.MappingProxyType):
        return _mapping(value)
    if cls in (set, frozenset):
        if set(map(type, value)) in ({str}, {int}):
            return Contents(cls.__name__, [Edge("", sorted(value))])
        return Contents(cls.__name__, [Edge("[...]", member) for member in value], unordered=True)
    if cls is types.FunctionType:
        return code.function_contents(value, survey)
    if issubclass(cls, type):
        return code.class_contents(value, survey)
    if issubclass(cls, types.ModuleType):
        return code.module_contents(value, survey)
    if hasattr(cls, "__tensorstash_key__"):
        return Contents("key", [Edge("", cls), Edge(".__tensorstash_key__()", value.__tensorstash_key__())])
    if reader := _reader_of(cls):
        return reader(value)
    if cls in (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType):
        return _method(value, survey)
    return _reduced(value, survey)


def _sequence(items: Sequence[Any]) -> Contents:
    label = (type(items).__name__, len(items))
    kinds = set(map(type, items))
    if kinds <= _SCALARS:
        return Contents((label, list(items)))
    if len(items) >= _COLUMN_ROWS_MIN:
        if kinds == {str}:
            return Contents(label, strings=items)
        if kinds == {pathlib.PosixPath}:
            return Contents((label, "paths"), strings=list(map(str, items)), role=Role.PATH)
        if type(items) is not _Column and (keys := _shared_keys(items, kinds)):
            edges = [Edge(f"[...][{key!r}]", _Column(map(operator.itemgetter(key), items))) for key in keys]
            return Contents((label, type(items[0]).__name__, keys), edges)
        return Contents(label, [Edge("[...]", item) for item in items])
    return Contents(label, [Edge(f"[{at}]", item) for at, item in enumerate(items)])


def _shared_keys(rows: Sequence[Any], kinds: set[type]) -> list[Any]:
    """The keys of rows that can be taken a column at a time, which is many times faster."""
    if kinds in ({tuple}, {list}) and len(rows[0]) < _COLUMN_ROWS_MIN and len(set(map(len, rows))) == 1:
        return list(range(len(rows[0])))
    if kinds == {dict} and set(map(type, rows[0])) == {str} and len(set(map(tuple, rows))) == 1:
        return list(rows[0])
    return []


def _mapping(mapping: Any) -> Contents:
    keys = Edge("", list(mapping), Role.LABEL)
    if len(mapping) >= _COLUMN_ROWS_MIN * 8:
        return Contents("dict", [keys, Edge("", list(mapping.values()))])
    return Contents("dict", [keys, *(Edge(f"[{k!r}]" if type(k) is str else "[...]", v) for k, v in mapping.items())])


def _method(method: Any, survey: code.Survey) -> Contents:
    owner = method.__self__
    function = getattr(method, "__func__", None)
    if owner is None or isinstance(owner, types.ModuleType) or type(owner).__name__.startswith(("PyCapsule", "pybind")):
        return code.compiled_contents(method, method.__qualname__, survey)
    # The global generators are in another state on every run.
    shared = (vars(random)["_inst"], getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None))
    if any(owner is generator for generator in shared):
        return Contents(("random", method.__name__), [Edge("", type(owner))])
    function = function if isinstance(function, types.FunctionType) else None
    return Contents(("method", method.__name__), [Edge("", owner), Edge("", function)])


def _file(file: Any) -> Contents:
    name, mode = getattr(file, "name", None), getattr(file, "mode", "r")
    if file in (sys.stdout, sys.stderr) or (isinstance(mode, str) and not set(mode) & set("r+")):
        return Contents("output")
    if hasattr(file, "getvalue"):
        return Contents("buffer", [Edge("", file.getvalue(), Role.TEXT)])
    if not isinstance(name, str | bytes | os.PathLike) or not os.path.isfile(name):
        raise Refusal("is an open stream that no file name leads to")
    return _named_file(name, (type(file).__name__, mode, getattr(file, "encoding", None)))


def _named_file(name: Any, label: object = "path") -> Contents:
    return Contents(label, strings=[os.fsdecode(name)], role=Role.PATH)


def _attributes_named(*names: str) -> Callable[[Any], Contents]:
    return lambda value: Contents(names, [Edge("", type(value)), *(Edge(f".{n}", getattr(value, n)) for n in names)])


def _wrapper_tokenizer(tokenizer: Any) -> Contents:
    state = {k: v for k, v in sorted(vars(tokenizer).items()) if k not in _LIBRARY_SCRATCH["transformers"]}
    if hasattr(state.get("_tokenizer"), "to_str"):  # every call sets its padding and truncation anew
        state["_tokenizer"] = json.dumps(json.loads(state["_tokenizer"].to_str()) | {"padding": 0, "truncation": 0})
    return Contents("tokenizer", [Edge("", type(tokenizer)), Edge("", state, Role.TEXT)])


_READERS: dict[tuple[str, str], Callable[[Any], Contents]] = {
    **READERS,
    ("pathlib", "PurePath"): _named_file,
    ("posix", "DirEntry"): _named_file,
    ("_io", "_IOBase"): _file,
    ("tempfile", "TemporaryDirectory"): _attributes_named("name"),
    ("zipfile", "ZipFile"): _attributes_named("fp"),
    ("tarfile", "TarFile"): _attributes_named("name"),
    ("numpy", "NpzFile"): _attributes_named("zip"),
    ("h5py", "HLObject"): lambda item: _named_file(item.file.filename, ("hdf5", item.name)),
    ("transformers", "PreTrainedTokenizerBase"): _wrapper_tokenizer,
    ("tqdm", "tqdm"): _attributes_named("iterable"),
    ("builtins", "property"): _attributes_named("fget", "fset"),
    ("builtins", "staticmethod"): _attributes_named("__func__"),
    ("builtins", "classmethod"): _attributes_named("__func__"),
    ("builtins", "member_descriptor"): _attributes_named("__name__"),
    ("builtins", "getset_descriptor"): _attributes_named("__name__"),
    ("builtins", "memoryview"): lambda view: Contents(("view", view.format, view.shape), [Edge("", view.tobytes())]),
    **{("builtins", f"dict_{n}"): lambda view: Contents("view", [Edge("", list(view))]) for n in ("keys", "values")},
    ("functools", "cached_property"): _attributes_named("func"),
    ("functools", "_lru_cache_wrapper"): _attributes_named("__wrapped__"),
    ("multiprocessing", "Synchronized"): _attributes_named("value"),
    ("os", "_Environ"): lambda _: Contents("environment"),  # the variables that code names are taken with that code
    ("enum", "Enum"): _attributes_named("_name_", "_value_"),
    ("weakref", "ReferenceType"): lambda reference: Contents("weak", [Edge("", reference())]),
}


@functools.lru_cache(maxsize=1024)
def _reader_of(cls: type) -> Callable[[Any], Contents] | None:
    if issubclass(cls, io.IOBase) or issubclass(cls, weakref.ref) or issubclass(cls, enum.Enum):
        return next(filter(None, (_READERS.get((b.__module__, b.__name__)) for b in cls.__mro__)), _file)
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if base.__name__ in _INERT.get(package, ()):
            return lambda _: Contents("inert")
        if (reader := _READERS.get((package, base.__name__))) and library_of_module(base.__module__):
            if base is cls or library_of_module(cls.__module__):
                return reader
            return functools.partial(_with_subclass, reader)
    return None


def _with_subclass(reader: Callable[[Any], Contents], value: object) -> Contents:
    """Adds the code and the attributes of the user's subclass."""
    contents = reader(value)
    contents.edges = [*contents.edges, *subclass_edges(value)]
    return contents


def _reduced(value: Any, survey: code.Survey) -> Contents:
    cls: type = type(value)
    reducer = copyreg.dispatch_table.get(cls)
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise Refusal(f"is a {cls.__qualname__}, whose state cannot be read ({error})") from error
    if isinstance(reduced, str):
        named = code.compiled_contents(value, reduced, survey)
        return Contents(named.label, [*named.edges, Edge("", getattr(value, "__wrapped__", None))])
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(value, set | frozenset):
        arguments = (frozenset(value),)
    edges = [Edge("", cls), Edge("", maker), Edge("", arguments)]
    edges += [Edge("", list(items or ())), Edge("", dict(pairs or ()))] if items or pairs else []
    if type(state) is tuple and len(state) == 2 and type(state[1]) is dict and hasattr(cls, "__slots__"):
        state = {**state[0], **state[1]} if type(state[0]) is dict else state[1] if state[0] is None else state
    if type(state) is not dict or not set(map(type, state)) <= {str}:
        return Contents("object", [*edges, Edge("", state)] if state is not None else edges)

    recorded, filled = code.scratch_attributes(cls)
    scratch = _library_scratch(cls)
    for name, item in sorted(state.items()):
        if name in scratch or name == "__doc__" or code.is_memo(name, item, filled):
            continue
        if name.endswith(("_hooks", "_hooks_with_kwargs", "_hooks_always_called")) and isinstance(item, dict):
            item = list(item.values())  # torch numbers hooks across the whole process
        edges += [Edge("", name, Role.TEXT), code.attribute_edge(".", name, item, recorded)]
    return Contents("object", edges)


@functools.lru_cache(maxsize=1024)
def _library_scratch(cls: type) -> set[str]:
    names: set[str] = set()
    for base in cls.__mro__:
        names |= _LIBRARY_SCRATCH.get(str(base.__module__).partition(".")[0], set())
        names |= {name for name, member in vars(base).items() if isinstance(member, functools.cached_property)}
    return names
