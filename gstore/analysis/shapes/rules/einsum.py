"""Einsum, whose equation names each axis with a letter."""

import re
from typing import NamedTuple

from gstore.analysis.shapes import shape_math
from gstore.analysis.shapes.constraints import Sizes, broadcast, of_rank, same_size
from gstore.analysis.shapes.operation import Operation, Unknowable, rule
from gstore.analysis.shapes.shape_info import UNKNOWN, Dims, ShapeInfo, Size

_TERM = re.compile(r"([a-zA-Z]{0,254})(\.\.\.)?([a-zA-Z]{0,254})")


class Term(NamedTuple):
    """One tensor's part of an equation: its letters before and after any ellipsis."""

    before: str
    has_ellipsis: bool
    after: str

    @classmethod
    def of(cls, text: str) -> "Term":
        """Parse a term such as "a...bc". Raise Unknowable if it is malformed."""
        found = _TERM.fullmatch(text)
        if found is None:
            raise Unknowable("equation")
        return cls(found[1], bool(found[2]), found[3])

    @property
    def letters(self) -> str:
        """The term's letters, without the ellipsis."""
        return self.before + self.after


class Equation(NamedTuple):
    """A parsed equation, with the sizes that the node's inputs give to its letters."""

    operands: list[Term]
    result: Term
    sizes: dict[str, Size]  # by letter
    batch: Dims  # what the ellipsis stands for


def equation(node: Operation) -> Equation:
    """Parse a node's equation and match it to the inputs. Raise Mismatch if they cannot fit it."""
    left, arrow, right = node.text("equation").partition("->")
    operands = [Term.of(text) for text in left.split(",")]
    if not arrow or len(operands) != len(node.inputs):
        raise Unknowable("equation")
    problem = f"{' and '.join(map(str, node.inputs))} cannot fit {left}->{right:.600}"
    sizes: dict[str, Size] = {}
    batch: Dims = ()
    for term, info in zip(operands, node.inputs, strict=True):
        named, rest = _split(term, info)
        batch = broadcast(batch, rest)
        for letter, size in zip(term.letters, named, strict=True):
            sizes[letter] = same_size(sizes.get(letter), size, problem)
    return Equation(operands, Term.of(right), sizes, batch)


def _split(term: Term, info: ShapeInfo) -> tuple[Sizes, Dims]:
    """Split a tensor's sizes into those that the term's letters name and those under its ellipsis."""
    if not term.has_ellipsis:
        return of_rank(info, len(term.letters)), ()
    if info.dims is None:
        return (None,) * len(term.letters), None
    dims = shape_math.known_dims(info, len(term.letters))
    start = len(term.before)
    stop = len(dims) - len(term.after)
    return dims[:start] + dims[stop:], dims[start:stop]


@rule("Einsum", "XlaEinsum")
def einsum(node: Operation) -> ShapeInfo:
    """Infer Einsum, whose result has the sizes of the letters after the arrow."""
    _, result, sizes, batch = equation(node)
    middle = batch if result.has_ellipsis else ()
    if middle is None:
        return UNKNOWN
    return ShapeInfo((*map(sizes.get, result.before), *middle, *map(sizes.get, result.after)))
