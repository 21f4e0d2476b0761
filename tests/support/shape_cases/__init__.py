"""Test cases for the shape rules: random uses of each op that has a rule, a family of ops to a file.

A case is a function of a `Draw`, decorated with `case`. It returns the arguments of `tf.raw_ops.OP`, by name or in a
list, or builds the op itself and returns None. The shape of every tensor that it builds is checked against TensorFlow,
so a case can show what a handle or a small tensor holds by going on to use it. Every module here is imported.
"""

import importlib
import pkgutil
import random
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """A function that builds a random use of an op, and how far to check the result against TensorFlow."""

    op: str
    build: object
    runs: bool
    is_as_precise: bool


class WorkedCase(NamedTuple):
    """One use of an op, with the output shapes worked out by hand."""

    op: str
    inputs: list
    attrs: dict
    outputs: list


CASES = []
WORKED = []


def case(*ops, runs=True, is_as_precise=True):
    """Return a decorator that registers a function as a case for each of these ops.

    Set `runs` to False if no CPU kernel can run the op, and `is_as_precise` to False if TensorFlow claims too much.
    """

    def register(build):
        CASES.extend(Case(op, build, runs, is_as_precise) for op in ops)
        return build

    return register


def worked(op, inputs, outputs, **attrs):
    """Register a case worked out from the op's definition, for an op that TensorFlow cannot run alone on a CPU.

    An input is a placeholder's shape or a constant's array. An output is a shape as text, such as "[?,3]".
    """
    WORKED.append(WorkedCase(op, inputs, attrs, outputs))


class Draw(random.Random):
    """A seeded source of random tensors. Their true values are in `feeds`, and the graph shows only a random part."""

    def __init__(self, tf, op, seed):
        super().__init__(f"{op} {seed}")
        self.tf = tf
        self.raw = tf.raw_ops
        self.op = op
        self.feeds = {}
        self.hiding_chance = (0, 0.2, 0.5)[seed % 3]

    def flag(self):
        """Return True or False, with even odds."""
        return self.random() < 0.5

    def hides(self):
        """Decide at random whether to hide a size or a value from the graph."""
        return self.random() < self.hiding_chance

    def size(self, least=1, most=4):
        """Return a random size in this range."""
        return self.randint(least, most)

    def shape(self, least=0, most=4):
        """Return a random shape whose rank is in this range."""
        return [self.size() for _ in range(self.randint(least, most))]

    def axis(self, rank):
        """Return a random axis of a shape of this rank, which may be negative."""
        return self.randrange(-rank, rank)

    def partial(self, shape):
        """Return the shape with some sizes hidden, or None for a hidden rank."""
        if self.hides() and self.flag():
            return None
        return [None if self.hides() else size for size in shape]

    def fed(self, value, dtype=None):
        """Return a placeholder that is fed this value."""
        value = np.asarray(value, dtype)
        dtype = self.tf.string if value.dtype.kind in "OSU" else value.dtype
        placeholder = self.tf.compat.v1.placeholder(dtype, self.partial(value.shape))
        self.feeds[placeholder] = value
        return placeholder

    def tensor(self, shape, dtype="float32"):
        """Return a placeholder that is fed ones."""
        return self.fed(np.ones(shape, dtype))

    def texts(self, shape, text="1"):
        """Return a placeholder that is fed one text throughout."""
        return self.fed(np.full(shape, text, object))

    def variable(self, value, is_resource=True):
        """Return a variable's handle or reference, which can be used only once the variable has this value."""
        shape, dtype = np.shape(value), np.asarray(value).dtype
        if not is_resource:
            return self.raw.Assign(ref=self.raw.VariableV2(shape=shape, dtype=dtype), value=value)
        name = self.tf.compat.v1.get_default_graph().unique_name("variable")
        handle = self.raw.VarHandleOp(dtype=dtype, shape=self.partial(shape), shared_name=name)
        with self.tf.control_dependencies([self.raw.AssignVariableOp(resource=handle, value=value)]):
            return self.raw.Identity(input=handle)

    def ints(self, value, dtype="int32"):
        """Return a small integer tensor: a constant, a placeholder, or a vector packed of both."""
        value = np.asarray(value, dtype)
        if not self.hides():
            return self.tf.constant(value)
        if value.ndim != 1 or not value.size or self.flag():
            return self.fed(value)
        return self.raw.Pack(values=[self.fed_scalar(each) if self.flag() else each for each in value])

    def fed_scalar(self, value):
        """Return a tensor that is known to be a scalar, and whose value is hidden."""
        return self.raw.Reshape(tensor=self.fed(value), shape=[])

    def partial_shape_tensor(self, shape, dtype="int32"):
        """Return a partly hidden shape as a tensor: -1 is an unknown size, or on its own an unknown rank."""
        shown = self.partial(shape)
        if shown is None:
            return self.tf.constant(-1, dtype)
        return self.ints([-1 if size is None else size for size in shown], dtype)

    def reveal(self, vector):
        """Make a tensor whose shape is the values of a small vector, so that those values are checked too."""
        return self.raw.Fill(dims=vector, value=0.0)


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
