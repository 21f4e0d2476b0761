"""Cases for constants, placeholders, and ops that forward a tensor unchanged."""

import numpy as np

from gstore import DType, Shape
from shape_cases import case, worked

worked("HostConst", [], ["[2,3]"], value=np.ones((2, 3), "float32"), dtype=DType.FLOAT)
for _op in ("RefIdentity", "Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration"):
    worked(_op, [[None, 3]], ["[?,3]"])
worked("RefSwitch", [[None, 3], []], ["[?,3]", "[?,3]"])
worked("Switch", [[None, 3], []], ["[?,3]", "[?,3]"])
worked("PlaceholderV2", [], ["[?,3]"], shape=Shape([None, 3]))
worked("LoopCond", [None], ["[]"])
worked("_Arg", [], ["[*]"], T=DType.FLOAT, index=0)


@case("Const")
def constant(draw):
    draw.reveal(draw.tf.constant(draw.shape(), "int32"))


@case("Placeholder")
def placeholder(draw):
    draw.tensor(draw.shape())


@case("PlaceholderWithDefault")
def with_default(draw):
    shape = draw.shape()
    return {"input": draw.tensor(shape), "shape": draw.partial(shape)}


@case("Identity", "StopGradient", "PreventGradient", "Snapshot")
def unchanged(draw):
    return {"input": draw.tensor(draw.shape())}


@case("IdentityN")
def each_unchanged(draw):
    return {"input": [draw.tensor(draw.shape()) for _ in range(draw.size())]}
