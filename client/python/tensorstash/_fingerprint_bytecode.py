"""Reads a code object: what it does, apart from layout and docstrings, and which outside names it uses."""

import bisect
import collections
import dataclasses
import dis
import functools
import inspect
import types
from collections.abc import Sequence
from typing import NamedTuple

_LAYOUT_ONLY = {"NOP", "EXTENDED_ARG", "PUSH_NULL", "RESUME", "NOT_TAKEN"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
_SHUFFLES = {"SWAP", "ROT_TWO", "ROT_THREE"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NAMED = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


class Use(NamedTuple):
    """One mention of a variable, as in `name.attributes[0].attributes[1]`."""

    name: str
    is_global: bool
    attributes: tuple[str, ...]
    only_records: bool


class Import(NamedTuple):
    """`variable` becomes the `attributes` of what `__import__` returns."""

    module: str
    level: int
    from_list: tuple[str, ...]
    attributes: tuple[str, ...]
    variable: str


@dataclasses.dataclass
class Reading:
    """A code object with all that is nested in it."""

    steps: list[object] = dataclasses.field(default_factory=list)
    constants: list[object] = dataclasses.field(default_factory=list)
    uses: list[Use] = dataclasses.field(default_factory=list)
    imports: list[Import] = dataclasses.field(default_factory=list)
    names: set[str] = dataclasses.field(default_factory=set)
    attributes_read: set[str] = dataclasses.field(default_factory=set)
    attributes_recorded: set[str] = dataclasses.field(default_factory=set)
    # Names that the code both searches and assigns an item of, as it would a memo.
    looked_up_and_filled: set[str] = dataclasses.field(default_factory=set)


@functools.lru_cache(maxsize=4096)
def read_code(code: types.CodeType) -> Reading:
    reading = Reading()
    _read(code, reading)
    return reading


def _read(code: types.CodeType, reading: Reading) -> None:
    bytecode = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in _LAYOUT_ONLY]
    position = functools.partial(bisect.bisect_left, [step.offset for step in steps])
    handlers = [
        (position(entry.start), position(entry.end), position(entry.target), entry.depth)
        for entry in getattr(bytecode, "exception_entries", ())
    ]
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _FLAGS)
    reading.steps.append((len(steps), signature, code.co_varnames, handlers))
    reading.names.update(code.co_names)
    filled, searched = set(), set()
    for at, step in enumerate(steps):
        argument: object = step.arg
        following = steps[at + 1 : at + 4]
        if following and following[0].opname == "STORE_NAME" and following[0].argval in ("__doc__", "__firstlineno__"):
            argument = None
        elif step.opcode in dis.hasconst:
            argument, constant = None, code.co_consts[step.arg or 0]
            if isinstance(constant, types.CodeType):
                argument = "code"
                _read(constant, reading)
            else:
                reading.constants.append(constant)
        elif step.opcode in _JUMPS:
            argument = position(step.argval)
        elif step.opcode in _NAMED:
            argument = step.argval
            if step.opname == "IMPORT_NAME":
                reading.imports += _imports(steps, at)
            elif "LOAD" in step.opname:
                _note_load(steps, at, reading)
                if following and (following[0].opname == "CONTAINS_OP" or following[0].argval == "get"):
                    searched.add(step.argval)
                if any(later.opname == "STORE_SUBSCR" for later in following):
                    filled.add(step.argval)
        # Which of the two loads a method depends on what else was compiled along with the function.
        reading.steps.append(("LOAD_ATTR" if step.opname == "LOAD_METHOD" else step.opname, argument))
    reading.looked_up_and_filled |= filled & searched


def _note_load(steps: Sequence[dis.Instruction], at: int, reading: Reading) -> None:
    step = steps[at]
    if step.opname in _ATTRIBUTE_LOADS:
        (reading.attributes_recorded if _only_records(steps, at) else reading.attributes_read).add(step.argval)
        return
    *others, name = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    reading.uses += [Use(other, False, (), False) for other in others]
    end = at + 1
    while steps[end].opname in _ATTRIBUTE_LOADS:
        end += 1
    if step.opname != "LOAD_CLOSURE":
        attributes = tuple(later.argval for later in steps[at + 1 : end])
        reading.uses.append(Use(name, step.opname in _GLOBAL_LOADS, attributes, _only_records(steps, at)))


def _only_records(steps: Sequence[dis.Instruction], at: int) -> bool:
    """Whether the value loaded at `at` is the target of a statement such as `x += 1`, `x[k] += 1` or `x.append(y)`."""
    method = steps[at + 1].argval if steps[at + 1].opname in _ATTRIBUTE_LOADS else None
    if method == "get_lock":
        return True
    depth, in_place = 1, False
    for step in steps[at + 1 : at + 32]:
        if step.opcode in _JUMPS:
            return False
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth <= 0:
            if step.opname == "POP_TOP":
                return method in ("append", "add", "extend")
            stores_into_it = depth == 0 and step.opname in ("STORE_SUBSCR", "STORE_ATTR")
            stores_it = step.opname.startswith("STORE_") and step.argval == steps[at].argval
            return in_place and (stores_into_it or stores_it)
        if step.opname not in _SHUFFLES:
            in_place = step.opname == "INPLACE_ADD" or (step.opname == "BINARY_OP" and step.argrepr == "+=")
    return False


def _imports(steps: Sequence[dis.Instruction], at: int) -> list[Import]:
    level, from_list = steps[at - 2].argval, steps[at - 1].argval or ()
    found: list[Import] = []
    attributes: collections.deque[str] = collections.deque(maxlen=1 if from_list else None)
    for step in steps[at + 1 :]:
        if step.opname == "IMPORT_FROM":
            attributes.append(step.argval)
        elif step.opname.startswith("STORE_"):
            variable = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            found.append(Import(steps[at].argval, level, from_list, tuple(attributes), variable))
            if len(found) >= len(from_list):
                break
    return found
