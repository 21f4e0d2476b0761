"""What the rules of numeric ops ask of their inputs. Each function raises Mismatch if that cannot be so."""

from collections.abc import Sequence
from itertools import zip_longest

from gstore.shapes.facts import Dims, Fact, Mismatch, Size, text
from gstore.shapes.operation import Unknowable

Sizes = tuple[Size, ...]


def of_rank(fact: Fact, rank: int) -> Sizes:
    if fact.dims is None:
        return (None,) * rank
    if len(fact.dims) != rank:
        raise Mismatch(f"{fact} must have rank {rank}")
    return fact.dims


def of_least_rank(fact: Fact, rank: int) -> Sizes:
    """Raises Unknowable if the rank is not known."""
    if fact.dims is None:
        raise Unknowable("rank")
    if len(fact.dims) < rank:
        raise Mismatch(f"{fact} must have rank {rank} or more")
    return fact.dims


def same_size(one: Size, other: Size, problem: str) -> Size:
    if one is not None and other is not None and one != other:
        raise Mismatch(problem)
    return other if one is None else one


def axis_of(dims: Sizes, axis: int) -> int:
    """An axis counted from the front."""
    if not -len(dims) <= axis < len(dims):
        raise Mismatch(f"{text(dims)} has no axis {axis}")
    return axis % len(dims)


def listed_sizes(vector: Fact, length: int) -> Sizes:
    """The sizes that a vector of this length holds."""
    if vector.values is None or len(vector.values) != length:
        return (None,) * length
    return vector.values


def replaced(dims: Sequence[Size], axis: int, size: Size) -> Sizes:
    result = list(dims)
    result[axis] = size
    return tuple(result)


def broadcast(one: Dims, other: Dims) -> Dims:
    """
    >>> broadcast((None, 1, 3), (4, None)), broadcast((None,), (1,))
    ((None, 4, 3), (None,))
    """
    if one is None or other is None:
        return None
    sizes = []
    for pair in zip_longest(reversed(one), reversed(other), fillvalue=1):
        deciding = set(pair) - {1, None}
        if len(deciding) > 1:
            raise Mismatch(f"cannot broadcast {text(one)} with {text(other)}")
        sizes.append(deciding.pop() if deciding else None if None in pair else 1)
    return tuple(reversed(sizes))
