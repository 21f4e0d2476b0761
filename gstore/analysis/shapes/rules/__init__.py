"""The shape rules, a family of ops to a file. Importing this package registers them in `operation.RULES`.

To add a rule for an op:

1. Write a function in the file of the op's family, and decorate it with `@rule` and the op's name. If an existing rule
   already gives the right shape, just add the name to its decorator. A new file must be listed below, both in the
   import and in `__all__`.

       @rule("NthElement")
       def nth_element(node: Operation) -> ShapeInfo:
           dims = shape_math.known_dims(node.inputs[0], least=1)
           return ShapeInfo(dims[:-1])

   `node.inputs` has a `ShapeInfo` for each input, and accessors such as `node.number("axis")` read the attributes.
   Return a list with a `ShapeInfo` for each output, or a single one that holds for all outputs. Any rank, size or value
   may be None, for "not known". Never guess: return None for a size that you cannot tell, or `UNKNOWN` for a whole
   shape. Raise `Mismatch` only if TensorFlow could not run the node. A rule must raise nothing but that and
   `Unknowable`, however odd the node is. The helpers in `shape_info.py`, `shape_math.py` and `constraints.py`, one
   folder up, handle unknown sizes and raise these errors for you.

2. Add a case to the closest family's file in `tests/support/shape_cases/`. A test fails for any op that has a rule and
   no case. A case returns random arguments for `tf.raw_ops.OP`, in a list or by name, made with the methods of `Draw`:

       @case("NthElement")
       def nth_element(draw):
           return {"input": draw.tensor(draw.shape(least=1)), "n": 0}

   The test runs the op, and checks that the rule agrees with the real shapes and is as precise as TensorFlow's own
   inference. If TensorFlow cannot run the op on a CPU, give the inputs' and outputs' shapes by hand instead:

       worked("TopK", [[None, 5]], ["[?,2]", "[?,2]"], k=2)

3. Run `pytest tests/analysis/test_shape_rules.py -k "NthElement or every_rule or odd"`, with TensorFlow installed.
   For a longer random search, set SHAPE_DRAWS=100 and leave out `odd`, which would then take minutes.

A rule is applied only to an op whose definition gstore has. For an op that TensorFlow does not define, also add an
entry to `WITHOUT_DEFINITION` in `operation.py`. If the op multiplies matrices, add it to `COST_RULES` in `products.py`,
so that the table of layers counts it.
"""

from gstore.analysis.shapes.rules import (
    blocks,
    checkpoints,
    convolutions,
    einsum,
    elementwise,
    images,
    indexing,
    joining,
    layout,
    lists,
    matrices,
    networks,
    reductions,
    resources,
    sampling,
    sizes,
    slicing,
    sources,
    sparse,
    strings,
)

__all__ = [
    "blocks",
    "checkpoints",
    "convolutions",
    "einsum",
    "elementwise",
    "images",
    "indexing",
    "joining",
    "layout",
    "lists",
    "matrices",
    "networks",
    "reductions",
    "resources",
    "sampling",
    "sizes",
    "slicing",
    "sources",
    "sparse",
    "strings",
]
