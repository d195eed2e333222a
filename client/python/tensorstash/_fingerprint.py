"""The key under which a source's results are cached. docs/cache-keys.md says what it covers."""

import collections
import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping, Sequence, Sized

from tensorstash._errors import InvalidArgument
from tensorstash._fingerprint_code import Survey
from tensorstash._fingerprint_files import FileRefusal, Files, role_of_name
from tensorstash._fingerprint_graph import Edge, Node, Refusal, Role, Tally, digest_graph, digest_of
from tensorstash._fingerprint_state import contents_of

OBJECTS_MAX = 10_000_000
_PARTS_OF_A_KIND_MAX = 64
_PART_NAME_CHARS_MAX = 120
_NAMED_NODES_MAX = 2000
_CHANGES_SHOWN_MAX = 4


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """`key` alone decides whether two sources are the same. `parts` is there to say how they differ."""

    key: str
    parts: dict[str, str]


def fingerprint(*things: object, ignore: Iterable[str | os.PathLike[str]] = ()) -> Fingerprint:
    """Covers the code, state and length of `things` and the files that they name, but for those under `ignore`.

    Raises InvalidArgument, naming the attribute, if they hold something whose state cannot be read.
    """
    lengths = list(map(_length, things))
    survey = Survey()
    nodes = _explore(things, survey)

    strings: dict[Role, set[str]] = {role: set() for role in Role}
    for node in nodes:
        if node.role != Role.TEXT:
            strings[node.role].update(node.strings)
    try:
        files = Files(strings, [os.fspath(path) for path in ignore], survey.reads_files)
    except FileRefusal as refusal:
        raise _cannot(next((node for node in nodes if refusal.string in node.strings), nodes[0]), refusal) from None
    all_files, files_by_string = files.digests()
    digest_graph(nodes, files.spellings)

    python = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
    parts = {"length": " ".join(map(str, lengths[:8])), "version of python": python, "files": _short(all_files)}
    parts |= _bounded((name, digest_of(sorted(digests))) for name, digests in sorted(survey.digests.items()))
    parts |= _bounded(
        (f"version of {name}", digest_of(v)) for name, v in sorted(survey.libraries.items()) if v != "python"
    )
    parts |= _bounded(_file_parts(nodes, files_by_string))
    parts |= _bounded((node.path(), node.digest) for node in nodes[:_NAMED_NODES_MAX] if _is_state(node))
    return Fingerprint(digest_of((python, lengths, nodes[0].digest, all_files)).hex(), parts)


def describe_change(old_parts: Mapping[str, str], new_parts: Mapping[str, str]) -> str:
    """A phrase for a log line, such as "state transform.size changed"."""
    changed = [name for name in new_parts if old_parts.get(name, new_parts[name]) != new_parts[name]]
    # Whatever holds a changed part changes with it, and is no news.
    causes = [name for name in changed if not any(_holds(name, other) for other in changed)]
    causes.sort(key=lambda name: (name.startswith("state"), -name.count(".")))
    phrases = [f"{name} changed" for name in causes]
    phrases += [f"{name} is new" for name in new_parts if name not in old_parts]
    phrases += [f"{name} is gone" for name in old_parts if name not in new_parts]
    if len(phrases) > _CHANGES_SHOWN_MAX:
        phrases[_CHANGES_SHOWN_MAX:] = [f"and {len(phrases) - _CHANGES_SHOWN_MAX} more"]
    return ", ".join(phrases) or "nothing that is recorded by name changed"


def _holds(name: str, other: str) -> bool:
    return other != name and (name == "state" or other.startswith((f"{name}.", f"{name}[", f"{name} under ")))


def _length(thing: object) -> int | None:
    if isinstance(thing, Sized) and not isinstance(thing, str):
        with contextlib.suppress(TypeError, NotImplementedError):  # how streams say that they have none
            return len(thing)
    return None


def _explore(things: Sequence[object], survey: Survey) -> list[Node]:
    """All that `things` reach, breadth first, so that each object is known by its shortest path."""
    nodes = [Node(things, "source", None, Role.ANY)]
    known: dict[tuple[int, Role], Node] = {}
    pending: collections.deque[Node] = collections.deque()
    tallies: list[tuple[Node, int, Edge]] = []

    def reach(parent: Node, edge: Edge) -> Node:
        role = edge.role if edge.role is not None else role_of_name(edge.name)
        if role is None:
            # What a name says goes for the items under it, but not for their attributes.
            role = parent.role if edge.name[:1] in "[" and parent.role != Role.PATH else Role.ANY
            if parent.role == Role.PATH and isinstance(parent.value, list | tuple):
                role = Role.PATH
        if parent.role == Role.TEXT:
            role = Role.TEXT
        if callable(edge.value):
            role = Role.ANY
        if (id(edge.value), role) not in known:
            if len(nodes) >= OBJECTS_MAX:
                raise _cannot(parent, f"brings the objects to check past {OBJECTS_MAX:,}")
            nodes.append(known.setdefault((id(edge.value), role), Node(edge.value, edge.name, parent, role)))
            pending.append(nodes[-1])
        return known[id(edge.value), role]

    names = ["state "] if len(things) == 1 else [f"state #{number}" for number in range(1, len(things) + 1)]
    nodes[0].children = [reach(nodes[0], Edge(name, thing)) for name, thing in zip(names, things, strict=True)]
    while pending:
        node = pending.popleft()
        try:
            contents = contents_of(node.value, survey)
        except Refusal as refusal:
            raise _cannot(node, refusal) from refusal.__cause__
        except Exception as error:
            raise _cannot(node, f"could not be read ({type(error).__name__}: {error})") from error
        node.own, node.strings, node.unordered = digest_of(contents.label), contents.strings, contents.unordered
        if contents.role is not None and node.role != Role.TEXT:
            node.role = contents.role
        for edge in contents.edges:
            if isinstance(edge, Tally):
                tallies.append((node, len(node.children), edge))
                edge = Edge("", None)
            node.children.append(reach(node, edge))
        if not pending:
            for owner, position, edge in tallies:
                if edge.name.rpartition(".")[2] in survey.attributes_read:
                    owner.children[position] = reach(owner, edge)
    return nodes


def _cannot(node: Node, reason: object) -> InvalidArgument:
    path = node.path().removeprefix("state").strip() or "it"
    return InvalidArgument(
        f"cannot fingerprint the source: {path[-300:]} {reason}. Pass version= with a string that you change whenever "
        "the source's results would"
    )


def _is_state(node: Node) -> bool:
    """Whether a node has a name of its own, and is not code, which has its own parts."""
    is_code = isinstance(node.value, type) or hasattr(type(node.value), "__get__")
    is_empty = type(node.value) in (dict, list, tuple, set, collections.OrderedDict) and not node.value
    is_default = node.name.startswith("defaults") and node.value == (None, None)
    is_internal = node.name.startswith(("._", "[...]")) or "__" in node.name.rpartition(".")[2]
    return bool(node.parent and node.name) and not (is_code or is_empty or is_default or is_internal)


def _file_parts(nodes: Sequence[Node], files_by_string: dict[str, bytes]) -> Iterable[tuple[str, bytes]]:
    for node in nodes:
        if node.strings and (found := [files_by_string.pop(s) for s in node.strings if s in files_by_string]):
            yield f"files under {node.path().removeprefix('state ')}", digest_of(found)


def _bounded(parts: Iterable[tuple[str, bytes]]) -> dict[str, str]:
    kept: dict[str, str] = {}
    for name, digest in parts:
        kept.setdefault(name[:_PART_NAME_CHARS_MAX], _short(digest))
        if len(kept) == _PARTS_OF_A_KIND_MAX:
            break
    return kept


def _short(digest: bytes) -> str:
    return digest_of(digest)[:4].hex()
