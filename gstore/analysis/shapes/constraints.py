"""Constraints that rules put on the shapes of their inputs. A constraint that cannot hold raises Mismatch."""

from itertools import zip_longest

from gstore.analysis.shapes.operation import Operation
from gstore.analysis.shapes.shape_info import Dims, Mismatch, ShapeInfo, Size, text
from gstore.tf.ops.arguments import Arguments
from gstore.tf.ops.registry import RankLimits, input_ranks

Sizes = tuple[Size, ...]


def check_input_ranks(node: Operation, arguments: Arguments) -> None:
    """Raise Mismatch if an input has a rank that TensorFlow never accepts for it. `arguments` names the inputs."""
    if "data_format" in node.attrs and node.attrs["data_format"].s == b"NCHW_VECT_C":
        return  # its images have one more axis than the table allows
    for name, limits in input_ranks()[node.op].items():
        for port in arguments.ports(name) or ():
            given = node.inputs[port]
            if given.rank is None:
                continue
            if given.rank < limits.least or (limits.most is not None and given.rank > limits.most):
                raise Mismatch(f"{given} must have rank {_ranks_text(limits)}, as its input {name!r}")


def _ranks_text(limits: RankLimits) -> str:
    """Format the allowed ranks for a message, such as "2 or more"."""
    if limits.most is None:
        return f"{limits.least} or more"
    return " or ".join(map(str, range(limits.least, limits.most + 1)))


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


def variable_value(node: Operation) -> ShapeInfo:
    """Return the shape of the variable that a node's first input stands for. Its `dtype` must be the variable's."""
    handle = node.inputs[0]
    if handle.variable_type is not None and handle.variable_type != node.dtype("dtype"):
        raise Mismatch(f"its dtype is {node.dtype('dtype')}, but the variable holds {handle.variable_type}")
    return ShapeInfo(handle.element)


def listed_sizes(vector: ShapeInfo, length: int) -> Sizes:
    """Return the `length` sizes that a vector holds, each perhaps unknown. Raise Mismatch if it has another length."""
    if vector.elements not in (None, length):
        raise Mismatch(f"{vector} must have the shape [{length}]")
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
