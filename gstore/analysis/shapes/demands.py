"""What the rules of numeric ops ask of their inputs. Each function raises Mismatch if that cannot be so."""

from itertools import zip_longest

from gstore.analysis.shapes.shape_info import Dims, Mismatch, ShapeInfo, Size, text

Sizes = tuple[Size, ...]


def of_rank(fact: ShapeInfo, rank: int) -> Sizes:
    if fact.dims is None:
        return (None,) * rank
    if len(fact.dims) != rank:
        raise Mismatch(f"{fact} must have rank {rank}")
    return fact.dims


def same_size(one: Size, other: Size, problem: str) -> Size:
    if one is not None and other is not None and one != other:
        raise Mismatch(problem)
    return other if one is None else one


def listed_sizes(vector: ShapeInfo, length: int) -> Sizes:
    """The sizes that a vector of this length holds."""
    if vector.values is None or len(vector.values) != length:
        return (None,) * length
    return vector.values


def broadcast(one: Dims, other: Dims) -> Dims:
    """
    >>> broadcast((None, 1, 3), (4, None)), broadcast((None,), (1,))
    ((None, 4, 3), (None,))
    """
    if one is None or other is None:
        return None
    sizes: list[Size] = []
    for pair in zip_longest(reversed(one), reversed(other), fillvalue=1):
        deciding = set(pair) - {1, None}
        if len(deciding) > 1:
            raise Mismatch(f"cannot broadcast {text(one)} with {text(other)}")
        if deciding:
            sizes.append(deciding.pop())
        else:
            sizes.append(None if None in pair else 1)
    return tuple(reversed(sizes))
