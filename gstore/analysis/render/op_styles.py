"""The kinds of op that a drawing tells apart by colour."""

import re
from collections.abc import Sequence
from functools import lru_cache

from gstore.analysis.shapes.products import COST_RULES
from gstore.tf.ops import families

_CONTROL = families.CONTROL_FLOW | families.FUNCTIONAL | families.CALL
_BY_OP = {
    **dict.fromkeys([*families.PLACEHOLDER, "_Arg", "IteratorGetNext"], "input"),
    **dict.fromkeys([*families.VARIABLE, "Const", "ReadVariableOp"], "constant"),
    **dict.fromkeys([*COST_RULES, "ResourceGather"], "linear"),
    **dict.fromkeys(_CONTROL, "control"),
    "_Retval": "output",
}
_BY_PATTERN = {
    "activation": re.compile(r"(Leaky)?Relu6?|[GS]?[Ee]lu|Sigmoid|Tanh|(Log)?Softmax|Softplus|Softsign|Erfc?"),
    "normalization": re.compile(r".*(Batch|Layer|Instance)Norm.*|LRN"),
    "pooling": re.compile(r".*(Pool|Segment).*|Mean|Sum|Prod|Max|Min|All|Any|Arg(Max|Min)|TopK.*"),
    "shape": re.compile(
        r"Reshape|Transpose|Concat.*|(Mirror)?Pad(V2)?|(Strided)?Slice|SplitV?|Squeeze|ExpandDims|Tile|Gather.*"
        r"|Pack|Unpack|ShapeN?|BroadcastTo|Reverse.*|Resize.*|SpaceTo.*|.*ToSpace(ND)?"
    ),
    "arithmetic": re.compile(
        r"(Bias)?Add(N|V\d)?|Sub|Mul|(Real|Floor)?Div(NoNan)?|Neg|Abs|Pow|Square(dDifference)?|Sqrt|Rsqrt|Exp|Log"
        r"|Maximum|Minimum|ClipByValue|Select(V2)?|(Not)?Equal|(Greater|Less)(Equal)?|Logical.*"
    ),
}


@lru_cache(maxsize=1024)
def style_of_op(op: str) -> str:
    """Return the style of a node's box.

    >>> style_of_op("Conv2D"), style_of_op("Relu6"), style_of_op("DecodeJpeg")
    ('linear', 'activation', 'plain')
    """
    fitting = (style for style, pattern in _BY_PATTERN.items() if pattern.fullmatch(op))
    return _BY_OP.get(op) or next(fitting, "plain")


def style_of_layer(ops: Sequence[str]) -> str:
    """Return the style of a layer's box, given its ops with the most telling first."""
    style = style_of_op(ops[0]) if ops else "plain"
    is_unfused_normalization = style in ("arithmetic", "pooling") and "Rsqrt" in ops  # as Keras 3 writes it
    return "normalization" if is_unfused_normalization else style
