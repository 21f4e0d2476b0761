"""Einsum, whose equation names each axis with a letter."""

import re
from typing import NamedTuple

from gstore.analysis.shapes import small
from gstore.analysis.shapes.demands import Sizes, broadcast, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, Unknowable, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, ShapeInfo, Size

_TERM = re.compile(r"([a-zA-Z]{0,254})(\.\.\.)?([a-zA-Z]{0,254})")


class Term(NamedTuple):
    """One tensor's part of an equation."""

    before: str
    has_ellipsis: bool
    after: str

    @classmethod
    def of(cls, text: str) -> "Term":
        found = _TERM.fullmatch(text)
        if found is None:
            raise Unknowable("equation")
        return cls(found[1], bool(found[2]), found[3])

    @property
    def letters(self) -> str:
        return self.before + self.after


class Equation(NamedTuple):
    operands: list[Term]
    result: Term
    sizes: dict[str, Size]  # by letter
    batch: Dims  # what the ellipsis stands for


def equation(node: Operation) -> Equation:
    left, arrow, right = node.text("equation").partition("->")
    operands = [Term.of(text) for text in left.split(",")]
    if not arrow or len(operands) != len(node.inputs):
        raise Unknowable("equation")
    problem = f"{' and '.join(map(str, node.inputs))} cannot fit {left}->{right:.600}"
    sizes: dict[str, Size] = {}
    batch: Dims = ()
    for term, fact in zip(operands, node.inputs, strict=True):
        named, rest = _split(term, fact)
        batch = broadcast(batch, rest)
        for letter, size in zip(term.letters, named, strict=True):
            sizes[letter] = same_size(sizes.get(letter), size, problem)
    return Equation(operands, Term.of(right), sizes, batch)


def _split(term: Term, fact: ShapeInfo) -> tuple[Sizes, Dims]:
    """The sizes that the letters name, and those under the ellipsis."""
    if not term.has_ellipsis:
        return of_rank(fact, len(term.letters)), ()
    if fact.dims is None:
        return (None,) * len(term.letters), None
    dims = small.ranked(fact, len(term.letters))
    start = len(term.before)
    stop = len(dims) - len(term.after)
    return dims[:start] + dims[stop:], dims[start:stop]


@rule("Einsum", "XlaEinsum")
def einsum(node: Operation) -> ShapeInfo:
    _, result, sizes, batch = equation(node)
    middle = batch if result.has_ellipsis else ()
    if middle is None:
        return UNKNOWN
    return ShapeInfo((*map(sizes.get, result.before), *middle, *map(sizes.get, result.after)))
