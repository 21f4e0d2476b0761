"""A pattern, as a tree. Each part stands for a tensor."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Anything:
    """Any tensor, written as `_` or as a bare name. A name stands for the same tensor wherever it is written."""

    name: str | None


@dataclass(frozen=True, eq=False)
class Op:
    """An output of a node. With no `ops`, any op will do."""

    ops: tuple[str, ...]
    inputs: tuple["Pattern", ...]
    takes_more: bool  # whether the inputs end in `*_`
    attrs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Either:
    """A tensor that matches any of the options, written `A | B`."""

    options: tuple["Pattern", ...]


@dataclass(frozen=True, eq=False)
class Named:
    """A pattern whose tensor gets a name, written `name := pattern`."""

    name: str
    pattern: "Pattern"


@dataclass(frozen=True, eq=False)
class Port:
    """One output port of the node that a pattern matches, written `pattern[port]`."""

    port: int
    pattern: "Pattern"


Pattern = Anything | Op | Either | Named | Port


def children(pattern: Pattern) -> tuple[Pattern, ...]:
    """Return the patterns directly inside a pattern."""
    match pattern:
        case Op(inputs=inner) | Either(options=inner):
            return inner
        case Named(pattern=only) | Port(pattern=only):
            return (only,)
    return ()


def parts(pattern: Pattern) -> Iterator[Pattern]:
    """Yield a pattern and every pattern inside it, parents first."""
    yield pattern
    for child in children(pattern):
        yield from parts(child)


def depth(pattern: Pattern) -> int:
    """Return the largest number of ops on one path from the pattern's root."""
    deepest_child = max(map(depth, children(pattern)), default=0)
    return deepest_child + 1 if isinstance(pattern, Op) else deepest_child


def roots(pattern: Pattern) -> Iterator[Op | Anything]:
    """Yield the parts that may match the root, one for each alternative."""
    if isinstance(pattern, Op | Anything):
        yield pattern
    else:
        for child in children(pattern):
            yield from roots(child)


def names(pattern: Pattern) -> Counter[str]:
    """Count how often each name is written in a pattern."""
    return Counter(part.name for part in parts(pattern) if isinstance(part, Anything | Named) and part.name)


def always_bound(pattern: Pattern) -> set[str]:
    """Return the names that every match binds, whichever alternatives it takes."""
    of_children = [always_bound(child) for child in children(pattern)]
    if isinstance(pattern, Either):
        return set.intersection(*of_children)
    own = {pattern.name} if isinstance(pattern, Anything | Named) and pattern.name else set()
    return own.union(*of_children)
