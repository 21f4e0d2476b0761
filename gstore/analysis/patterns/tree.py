"""A pattern, as a tree. Each part stands for a tensor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Anything:
    """`_`, or a bare name, which stands for one tensor wherever it is written."""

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
    options: tuple["Pattern", ...]


@dataclass(frozen=True, eq=False)
class Named:
    name: str
    pattern: "Pattern"


@dataclass(frozen=True, eq=False)
class Port:
    port: int
    pattern: "Pattern"


Pattern = Anything | Op | Either | Named | Port


def children(pattern: Pattern) -> tuple[Pattern, ...]:
    match pattern:
        case Op(inputs=inner) | Either(options=inner):
            return inner
        case Named(pattern=only) | Port(pattern=only):
            return (only,)
    return ()


def parts(pattern: Pattern) -> Iterator[Pattern]:
    yield pattern
    for child in children(pattern):
        yield from parts(child)


def depth(pattern: Pattern) -> int:
    """The most nodes on one path."""
    return isinstance(pattern, Op) + max(map(depth, children(pattern)), default=0)


def roots(pattern: Pattern) -> Iterator[Op | Anything]:
    """What the root may be."""
    if isinstance(pattern, Op | Anything):
        yield pattern
    else:
        for child in children(pattern):
            yield from roots(child)


def always_bound(pattern: Pattern) -> set[str]:
    """The names that every match has."""
    of_children = [always_bound(child) for child in children(pattern)]
    if isinstance(pattern, Either):
        return set.intersection(*of_children)
    own = {pattern.name} if isinstance(pattern, Anything | Named) and pattern.name else set()
    return own.union(*of_children)
