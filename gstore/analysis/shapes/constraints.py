"""Constraints that rules put on the shapes of their inputs. A constraint that cannot hold raises Mismatch."""

from itertools import zip_longest

from gstore.analysis.shapes.shape_info import Dims, Mismatch, ShapeInfo, Size, text

Sizes = tuple[Size, ...]


def of_rank(info: ShapeInfo, rank: int) -> Sizes:
    """Return the sizes of a tensor that must have this rank. Raise Mismatch if it has another."""
    if info.dims is None:
        return (None,) * rank
    if len(info.dims) != rank:
        raise Mismatch(f"{info} must have rank {rank}")
    return info.dims


def same_size(one: Size, other: Size, problem: str) -> Size:
    """Merge two sizes that must be equal. Raise Mismatch with the text `problem` if they differ."""
    if one is not None and other is not None and one != other:
        raise Mismatch(problem)
    return other if one is None else one


def listed_sizes(vector: ShapeInfo, length: int) -> Sizes:
    """Return the `length` sizes that a vector holds, all unknown if it is not known to hold that many."""
    if vector.values is None or len(vector.values) != length:
        return (None,) * length
    return vector.values


def broadcast(one: Dims, other: Dims) -> Dims:
    """Return the shape that two shapes broadcast to. Raise Mismatch if they cannot.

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
