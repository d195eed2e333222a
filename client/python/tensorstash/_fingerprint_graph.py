"""The graph of all that a source reaches, and its digests. Nothing here recurses with the depth of the graph."""

import dataclasses
import enum
import marshal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xxhash


class Role(enum.IntEnum):
    """How likely a string is to name a file, going by where it was found."""

    TEXT = 0  # never
    LABEL = 1  # a split, a class name, a dict key or a constant in code
    ANY = 2
    PATH = 3  # a Path, or an attribute with a name such as `root`


class Edge(NamedTuple):
    """`name` continues the attribute path (".size", "[3]"), starts a new one ("global m.SIZE") or is empty."""

    name: str
    value: object
    role: Role | None = None


class Tally(Edge):
    """An attribute that methods only add to. It counts only if some code turns out to read it."""


@dataclasses.dataclass(slots=True)
class Contents:
    """What one object consists of. Only the order of its edges counts, not their names."""

    label: object
    edges: Sequence[Edge] = ()
    strings: Sequence[str] = ()
    role: Role | None = None
    unordered: bool = False


class Refusal(Exception):
    """Says why an object cannot be fingerprinted."""


@dataclasses.dataclass(slots=True, eq=False)
class Node:
    value: object  # held so that its id stays its own
    name: str
    parent: "Node | None"
    role: Role
    own: bytes = b""
    strings: Sequence[str] = ()
    children: list["Node"] = dataclasses.field(default_factory=list)
    unordered: bool = False
    digest: bytes = b""

    def path(self) -> str:
        names, node = [self.name], self
        while node.parent and node.name[:1] in ".[":
            node = node.parent
            names.append(node.name)
        return "".join(reversed(names)).replace(" .", " ").strip()


def digest_of(plain: Any) -> bytes:
    """Of built-in scalars, lists and tuples. Version 2 of the format does not record which objects are shared."""
    return xxhash.xxh3_128_digest(marshal.dumps(plain, 2))


def digest_graph(nodes: Sequence[Node], spellings: Mapping[Role, Mapping[str, str]]) -> None:
    """Sets the digest of all nodes, the first of which is the root. `spellings` replaces the strings that are paths."""
    for node in nodes:
        if node.strings:
            node.own += digest_of(list(map(spellings[node.role].get, node.strings, node.strings)))
    outlines: dict[tuple[Node, int], bytes] = {}
    for node in nodes:
        if node.unordered:
            node.children.sort(key=lambda child: _outline(child, 4, outlines))

    # Until a node is finished, its digest stands for its place in the graph. That is what a cycle sees.
    nodes[0].digest = digest_of("root")
    stack = [(nodes[0], enumerate(nodes[0].children))]
    while stack:
        node, remaining = stack[-1]
        for position, child in remaining:
            if not child.digest:
                child.digest = digest_of((node.digest, position)) if child.children else child.own
                if child.children:
                    stack.append((child, enumerate(child.children)))
                    break
        else:
            node.digest = _combine(node, [child.digest for child in node.children])
            stack.pop()


def _combine(node: Node, children: list[bytes]) -> bytes:
    return digest_of((node.own, sorted(children) if node.unordered else children))


def _outline(node: Node, depth: int, known: dict[tuple[Node, int], bytes]) -> bytes:
    """A digest of the top levels alone, which puts a set's members in an order that cycles cannot disturb."""
    if depth == 0 or not node.children:
        return node.own
    if (node, depth) not in known:
        known[node, depth] = _combine(node, [_outline(child, depth - 1, known) for child in node.children])
    return known[node, depth]
