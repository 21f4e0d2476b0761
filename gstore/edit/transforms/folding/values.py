"""The values that some tensors of one body have in every run."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets, elements, tensor
from gstore.core.arrays import Mask, compact_ints, group_starts
from gstore.core.errors import Error, is_store_failure
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import NodeRow
from gstore.core.traversal import reachable
from gstore.core.values import DType
from gstore.edit.constants import constant_attrs
from gstore.edit.context import EditContext
from gstore.edit.transforms.folding.fixed_shapes import FixedShapes, fed_nodes
from gstore.edit.transforms.folding.kernels import (
    COMPUTING,
    MEASURING,
    MOVING,
    Array,
    KernelContext,
    TooLarge,
    bounding_size,
    has_subnormals,
)
from gstore.edit.transforms.rewriting.control_dependencies import ControlDependencies
from gstore.tf.absent_weights import lacks_values
from gstore.tf.effects import effects_mask
from gstore.tf.ops import families

_BYTES_ALWAYS_FOLDED = 16_384
_MOST_GROWTH = 2  # a folded value may take this many times the stored bytes of the constants that it comes from
_SMALL_BYTES = 64  # constants up to this size are not counted
_ARITHMETIC = {DType.FLOAT, DType.DOUBLE, DType.BOOL, DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.UINT8}
_NUMBERS = _ARITHMETIC | {DType.HALF, DType.BFLOAT16, DType.UINT16, DType.UINT32, DType.UINT64}
FOLDED_OPS = frozenset({*MOVING, *COMPUTING, *MEASURING})


class KnownValue(NamedTuple):
    """The value that a tensor has in every run, and what a constant needs in order to replace it."""

    array: Array
    dtype: DType
    waits: tuple[Input, ...]  # the control inputs on the way, and the tensors that were measured and must still run
    source_bytes: int  # the constants that it comes from take at least so many bytes as stored

    def as_attrs(self) -> dict[str, proto.AttrValue]:
        """Return the attributes of a Const that holds the value."""
        return constant_attrs(self.array, self.dtype)


class KnownValues:
    """The known values of one body, computed on demand. Nodes are positions in `columns`.

    `too_large` has the nodes whose value was not computed only because of its size.

    A value is forgotten once all its consumers are computed, so a chain of ops needs the memory of only a few. If it is
    asked for after that, it is computed again.
    """

    def __init__(self, context: EditContext) -> None:
        self.columns = context.body.columns()
        self.too_large: set[int] = set()
        self._context = context
        self._known: dict[int, KnownValue | None] = {}
        self._is_known: dict[int, bool] = {}  # also for the values that were forgotten
        self._stored_bytes: dict[int, int] = {}  # of each constant that counts
        self.shapes = FixedShapes(context.state, context.name, self.columns)
        self._fed = fed_nodes(context.state, context.name)
        self._has_absent_shards = bool(context.state.meta_graph.absent_shards)

    def of_tensor(self, read: Input) -> KnownValue | None:
        """Return the value of the node that an input reads, or None if it is not known."""
        return self.of(self._positions[read.src])

    def rank_of(self, name: str) -> int | None:
        """Return the rank that a node's first output has in every run, or None if it is not known."""
        infos = self.shapes.of(self._positions[name])
        return infos[0].rank if infos else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Each node's position, by name."""
        return {name: node for node, name in enumerate(self.columns.names)}

    def operands(self, node: int) -> list[int]:
        """Return the nodes that a node's regular inputs read, in order."""
        starts, sources = self._operands
        return list(sources[starts[node] : starts[node + 1]])

    @cached_property
    def _operands(self) -> tuple[Sequence[int], Sequence[int]]:
        """The sources of all regular inputs, with the offset at which each node's start."""
        edges = self.columns.edges.take(~self.columns.edges.is_control)
        return compact_ints(group_starts(edges.dst, len(self.columns))), compact_ints(edges.src)

    @cached_property
    def _uses_left(self) -> list[int]:
        """For each node, how many of the edges that read it lead to a node whose value has not been computed."""
        counts: list[int] = np.bincount(self.columns.edges.src, minlength=len(self.columns)).tolist()
        return counts

    @cached_property
    def _has_controls(self) -> Mask:
        """A mask of the nodes that have a control input."""
        return self.columns.with_input(self.columns.edges.is_control)

    def keep(self, nodes: Mask) -> None:
        """Never forget the values of these nodes, since they will be asked for."""
        for node in np.flatnonzero(nodes).tolist():
            self._uses_left[node] += 1

    def is_known(self, node: int) -> bool:
        """Return whether a node has a known value, without computing a forgotten one again."""
        if node not in self._is_known:
            self.of(node)
        return self._is_known[node]

    def of(self, node: int) -> KnownValue | None:
        """Return a node's value, or None unless it is a constant or a foldable op of constants."""
        pending = [node]
        entered = set()
        while pending:
            current = pending[-1]
            is_computed = self.columns.ops[current] in MOVING or self.columns.ops[current] in COMPUTING
            if current not in self._known and current not in entered and is_computed:
                entered.add(current)
                pending += [each for each in self.operands(current) if each not in entered]
            else:
                pending.pop()
                if current not in self._known:
                    self._record(current, self._compute(current))
        return self._known[node]

    def _record(self, node: int, known: KnownValue | None) -> None:
        """Cache a node's value, and forget the values of the operands that it was the last to need."""
        is_first_time = node not in self._is_known
        self._known[node] = known
        self._is_known[node] = known is not None
        if known is not None and is_first_time:
            for operand in self.operands(node):
                self._uses_left[operand] -= 1
                if not self._uses_left[operand]:
                    self._known.pop(operand, None)

    def _compute(self, node: int) -> KnownValue | None:
        """Compute a node's value from the cached values of its operands, or return None if it cannot be folded."""
        op = self.columns.ops[node]
        operands = [] if op in MEASURING else [self._known.get(each) for each in self.operands(node)]
        if (op != "Const" and op not in FOLDED_OPS) or any(each is None for each in operands):
            return None
        row = self.columns.row(node)
        outputs = self._context.state.ops.outputs(row.op, row.attrs)
        dtype = outputs.dtype(0) if outputs else None
        if dtype is None or dtype not in _NUMBERS or row.name in self._fed or row.stand_in:
            return None
        try:
            known = self._evaluate(node, row, dtype, [each for each in operands if each])
        except TooLarge:
            self.too_large.add(node)
            return None
        except (ValueError, TypeError, IndexError, OverflowError, Error) as error:
            if is_store_failure(error):
                raise
            return None  # TensorFlow would fail too
        edges = self.columns.inputs_of(node) if self._has_controls[node] else []
        controls = [edge.input for edge in edges if edge.is_control]
        return known._replace(waits=tuple(dict.fromkeys([*known.waits, *controls])))

    def _evaluate(self, node: int, row: NodeRow, dtype: DType, operands: list[KnownValue]) -> KnownValue:
        """Compute a node's value. Raise ValueError where TensorFlow might give another result."""
        if row.op == "Const":
            return self._constant(node, row, dtype)
        if row.op in MEASURING:
            return self._measured(node, row, dtype)
        self._check_types(row, dtype, operands)
        source_bytes = max((each.source_bytes for each in operands), default=0)
        try:
            return self._run_kernel(row, dtype, operands, source_bytes)
        except TooLarge:  # only now is it worth adding up all the constants upstream
            return self._run_kernel(row, dtype, operands, self._all_source_bytes(node))

    def _all_source_bytes(self, node: int) -> int:
        """Return the stored bytes of the constants that a node's value comes from, counting each once."""

        def sources(consumer: int) -> list[int]:
            """Return the operands whose values a node uses."""
            return [] if self.columns.ops[consumer] in MEASURING else self.operands(consumer)

        return sum(self._stored_bytes.get(each, 0) for each in reachable([node], sources))

    def _run_kernel(self, row: NodeRow, dtype: DType, operands: list[KnownValue], source_bytes: int) -> KnownValue:
        """Compute a value from its operands. Raise `TooLarge` if it would be much larger than `source_bytes`."""
        numpy_type = np.dtype(elements.numpy_type(dtype))
        attrs = self._context.state.ops.attrs(row.op, row.attrs)
        context = KernelContext(attrs, numpy_type, most_elements=_most_bytes(source_bytes) // numpy_type.itemsize)
        arrays = [each.array for each in operands]
        kernel = MOVING.get(row.op) or COMPUTING[row.op]
        with np.errstate(all="ignore"):
            result = np.asarray(kernel(context, *arrays))
        context.check_size(result.shape)
        if result.dtype != numpy_type or (row.op in COMPUTING and any(map(has_subnormals, [*arrays, result]))):
            raise ValueError
        return KnownValue(result, dtype, tuple(wait for each in operands for wait in each.waits), source_bytes)

    def _check_types(self, row: NodeRow, dtype: DType, operands: list[KnownValue]) -> None:
        """Raise ValueError if the operands' types are not the declared ones, or if NumPy rounds them differently."""
        declared = self._context.state.ops.inputs(row.op, row.attrs)
        given = tuple(each.dtype for each in operands)
        rounds_otherwise = row.op in COMPUTING and row.op != "Cast" and not _ARITHMETIC.issuperset([dtype, *given])
        if declared is None or declared.dtypes() != given or rounds_otherwise:
            raise ValueError

    def _constant(self, node: int, row: NodeRow, dtype: DType) -> KnownValue:
        """Return a Const's value. Raise `TooLarge` if it is much larger than its stored form."""
        stored = attr_sets.values_of(row.attrs).get("value", b"")
        size = attr_sets.size_of(stored)
        source_bytes = self._stored_bytes[node] = size if size > _SMALL_BYTES else 0
        held = attr_sets.peek(stored).tensor
        is_absent = self._has_absent_shards and lacks_values(row.attrs)
        if held.dtype != dtype or is_absent:
            raise ValueError
        # A tensor that stores a single value may claim any shape. Listed integers take a byte or more each.
        if bounding_size(dim.size for dim in held.tensor_shape.dim) > _most_bytes(source_bytes):
            raise TooLarge
        value = attr_sets.read(stored, self._context.state.reader.blob)
        return KnownValue(tensor.to_array(value.tensor), dtype, (), source_bytes)

    def _measured(self, node: int, row: NodeRow, dtype: DType) -> KnownValue:
        """Return the value of a Shape, Size or Rank from its input's inferred shape, or raise ValueError."""
        [source] = self.operands(node)
        [edge] = [each for each in self.columns.inputs_of(node) if not each.is_control]
        source_row = self.columns.row(source)
        port = self._context.ports.port(source_row, edge.input)
        infos = self.shapes.of(source)
        dims = infos[port].dims if port is not None and port < len(infos) else None
        sizes = tuple(size or 0 for size in dims or ())
        if dims is None or (None in dims and row.op != "Rank"):
            raise ValueError
        array = np.array(MEASURING[row.op](sizes), elements.numpy_type(dtype))
        return KnownValue(array, dtype, (edge.input,) if self._must_run[source] else (), source_bytes=0)

    @cached_property
    def _must_run(self) -> Mask:
        """A mask of the nodes that are, or are downstream of, an effect or a control-flow op."""
        columns = self.columns
        starts = effects_mask(self._context.state, columns) | columns.is_op(families.CONTROL_FLOW)
        return reached_mask(columns, np.flatnonzero(starts).tolist(), upstream=False)


def _most_bytes(source_bytes: int) -> int:
    """Return the most bytes that a value may take, given the stored size of the constants that it comes from."""
    return max(_BYTES_ALWAYS_FOLDED, _MOST_GROWTH * source_bytes)


def controls_for(dependencies: ControlDependencies, known: KnownValue) -> list[Input]:
    """Return the control inputs that a node needs in order to stand for a known value."""
    names = (wait.src if wait.is_control else dependencies.node_for(wait) for wait in known.waits)
    return [Input(name, CONTROL) for name in dict.fromkeys(names)]
