"""The types that the extension does not know by itself: how each is stored, and how it is made again."""

import collections
import enum
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from tensorstash import _vision
from tensorstash._errors import InvalidArgument, Unimplemented

_Class = TypeVar("_Class", bound=type)
_Convert = Callable[[Any], Any]


class Variant(bytes):
    """One of TensorFlow's opaque values, such as a ragged tensor: the bytes of its VariantTensorDataProto."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"tensorstash.Variant({bytes(self)!r})"


class FieldList(list[Any]):
    """In a batch, the place of a list that each element has. A plain list there holds one value for each row."""

    __slots__ = ()

    def __new__(cls, *arguments: object) -> "FieldList":
        if "jax" in sys.modules:
            _tell_jax()
        return super().__new__(cls)


@functools.cache
def _tell_jax() -> None:
    """JAX takes a subclass of list for a leaf, until it is told otherwise."""
    sys.modules["jax"].tree_util.register_pytree_node(
        FieldList, lambda fields: (tuple(fields), None), lambda _, fields: FieldList(fields)
    )


def children_of(batch: Any) -> Iterable[tuple[str | int, Any]] | None:
    """The keys and values of a container in a batch, or None for a column."""
    if isinstance(batch, dict):
        return batch.items()
    if isinstance(batch, tuple | FieldList):
        return zip(getattr(batch, "_fields", range(len(batch))), batch, strict=True)
    return None


def field_at(value: Any, path: str, *, is_batch: bool) -> Any:
    """What an element or a batch holds at a path, or None."""
    if not path:
        return value
    for key, child in enumerate(value) if type(value) is list and not is_batch else children_of(value) or ():
        if (path + "/").startswith(f"{key}/"):
            found = field_at(child, path[len(str(key)) + 1 :], is_batch=is_batch)
            if found is not None:
                return found
    return None


class Kind:
    """As `Kind` in flattener.cc."""

    UNKNOWN, MAPPING, LIST, NAMED_TUPLE, TENSOR, CUSTOM = range(6)


_NATIVE = (dict, tuple, list, int, float, bool, str, bytes, Variant, types.NoneType, np.ndarray)
_encoders: dict[type, _Convert] = {}
_decoders: dict[str, _Convert] = dict(_vision.DECODERS)
_registered_tuples: dict[str, type] = {}
# Finds the classes that no module shows, such as those made inside a function.
_written_tuples: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def _stored_name(cls: type) -> str:
    # A spawned worker knows the main script by another name.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


def _tuple_fields(cls: object) -> tuple[str, ...] | None:
    fields = getattr(cls, "_fields", None) if isinstance(cls, type) and issubclass(cls, tuple) else None
    return fields if type(fields) is tuple else None


def register(cls: _Class, encode: _Convert | None = None, decode: _Convert | None = None) -> _Class:
    """Lets elements hold instances of exactly `cls`. Call it in each program that writes or reads them.

    `encode` turns an instance into anything that can be stored, and `decode` turns that back. Enums, named tuples,
    dataclasses and other classes that only hold attributes need neither. Returns `cls`, so it can decorate.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register takes a class, not an instance of {type(cls).__name__}")
    if cls in _NATIVE:
        raise InvalidArgument(f"{cls.__name__} is always stored as itself, and cannot be registered")
    if encode is None and decode is None:
        if _tuple_fields(cls) is not None:
            _registered_tuples[_stored_name(cls)] = cls
            return cls
        encode, decode = _default_conversions(cls)
    if not callable(encode) or not callable(decode):
        raise TypeError("register takes two functions, encode and decode, or neither")
    _encoders[cls] = encode
    _decoders[_stored_name(cls)] = decode
    handler_for.cache_clear()
    return cls


def _default_conversions(cls: Any) -> tuple[_Convert, _Convert]:
    if issubclass(cls, enum.Enum):
        return (lambda member: member.value), cls
    if cls.__new__ is not object.__new__:
        raise TypeError(f"{cls.__qualname__} may hold more than attributes, so register needs encode and decode")
    slots = [
        name for base in cls.__mro__ for name, slot in vars(base).items() if type(slot) is types.MemberDescriptorType
    ]

    def encode(instance: object) -> dict[str, object]:
        in_slots = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
        return {**in_slots, **getattr(instance, "__dict__", {})}

    def decode(attributes: dict[str, object]) -> object:
        instance = object.__new__(cls)
        for name, value in attributes.items():
            if name in slots:
                object.__setattr__(instance, name, value)
            else:
                vars(instance)[name] = value
        return instance

    return encode, decode


@functools.lru_cache(maxsize=1024)
def handler_for(cls: type) -> tuple[int, str, object]:
    """How to store a type: its Kind, its name, and a named tuple's fields or a custom type's encoder."""
    name = _stored_name(cls)
    if cls in _encoders:
        return Kind.CUSTOM, name, _encoders[cls]
    if cls is FieldList:
        return Kind.LIST, name, None
    if name == "torch:Tensor":
        return Kind.TENSOR, name, None
    if (fields := _tuple_fields(cls)) is not None:
        _written_tuples[name] = cls
        return Kind.NAMED_TUPLE, name, fields
    if issubclass(cls, Mapping):
        return Kind.MAPPING, name, None
    if (built_in := _vision.encoder_for(cls)) is not None:
        return Kind.CUSTOM, *built_in
    return Kind.UNKNOWN, name.removeprefix("builtins:").replace(":", "."), None


def make_custom(name: str, stored: object) -> object:
    if name not in _decoders:
        raise Unimplemented(f"this element holds a {name!r}; call ts.register for that class before reading it")
    return _decoders[name](stored)


def _already_imported(name: str) -> object:
    """What a stored name refers to. It reads namespaces directly, as a module's `__getattr__` might import."""
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        if not issubclass(type(found), types.ModuleType | type):
            return None
        found = object.__getattribute__(found, "__dict__").get(part)
    return found


@functools.lru_cache(maxsize=1024)
def _equivalent_tuple(name: str, fields: tuple[str, ...]) -> type:
    def reduce(self: tuple[object, ...]) -> object:
        return make_named_tuple, (name, dict(zip(fields, self, strict=True)))

    module, _, path = name.partition(":")
    make_base: Callable[..., type] = collections.namedtuple
    members = {"__module__": module, "__qualname__": path, "__slots__": (), "__reduce__": reduce}
    return type(path.rpartition(".")[2], (make_base("NamedTuple", fields, rename=True),), members)


def make_named_tuple(name: str, items: dict[str, object]) -> object:
    """An instance of the class that was stored, if this program has it with the same fields, or else of a like one."""
    fields = tuple(items)
    cls: Any
    for cls in (_registered_tuples.get(name), _already_imported(name), _written_tuples.get(name)):
        if _tuple_fields(cls) == fields:
            return tuple.__new__(cls, items.values())
    cls = _equivalent_tuple(name, fields)
    return tuple.__new__(cls, items.values())
