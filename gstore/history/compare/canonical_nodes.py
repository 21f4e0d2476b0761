"""The canonical form of a node: without the noise that differs between two exports of one model."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gstore import proto
from gstore.core import attr_sets, wire
from gstore.core.attr_sets import Stored
from gstore.core.blobs import Blobs
from gstore.core.rows import NodeRow
from gstore.tf.state import State

_NOISE = frozenset({"shared_name", "debug_name", "config_proto"})
_COUNTER = re.compile(r"_[0-9]+(?=[_/]|$)")
_CALL = "(call)"  # in place of an op that is a function's name


# Where a node names a function, such as ("body",) or ("branches", 2). The slot () is the node's op.
FunctionSlot = tuple[str | int, ...]


class CanonicalNode(NamedTuple):
    """A node's op and attributes without export noise.

    `attrs` also lacks defaults and the names of functions, which are in `functions`. `outline` is `attrs` without the
    values of tensors.
    """

    op: str
    attrs: bytes
    outline: bytes
    functions: Mapping[FunctionSlot, str]


def stem(name: str) -> str:
    """Return a name without the numbers that TensorFlow and Keras count up.

    >>> stem("functional_5/dense_12/MatMul_1"), stem("lstm_2_while_body_3051"), stem("block1/conv2d")
    ('functional/dense/MatMul', 'lstm_while_body', 'block1/conv2d')
    """
    return _COUNTER.sub("", name)


def output_name(suffix: str) -> str:
    """Return the output's name in an input suffix, such as "idx" for a function's input `unique:idx:0`.

    The index of such an input counts within that output.
    """
    return suffix.strip(":0123456789")


def canonical_nodes_of(state: State) -> "CanonicalNodes":
    """Return the canonical forms of a state's nodes, which are cached on the state."""
    return state.cached("canonical nodes", lambda: CanonicalNodes(state))


class CanonicalNodes:
    """A cache of the canonical forms of one state's nodes. Nodes with the same op and attributes share one."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._known: dict[tuple[str, bytes], CanonicalNode] = {}
        self._defaults: dict[str, dict[str, Stored]] = {}

    def of(self, op: str, attrs: bytes) -> CanonicalNode:
        """Return the canonical form of a node with this op and these encoded attributes."""
        if (op, attrs) not in self._known:
            self._known[op, attrs] = self._canonical(op, attrs)
        return self._known[op, attrs]

    def canonical_row(self, row: NodeRow) -> NodeRow:
        """Return a row with its op and attributes in canonical form."""
        canonical = self.of(row.op, row.attrs)
        return row._replace(op=canonical.op, attrs=canonical.attrs)

    def defaults(self, op: str) -> dict[str, Stored]:
        """Return the default values of an op's attributes, as they would be stored."""
        if op not in self._defaults:
            given = self._state.ops.defaults(op)
            self._defaults[op] = {key: attr_sets.store(key, value, Blobs()) for key, value in given.items()}
        return self._defaults[op]

    def keeps(self, op: str, key: str, value: Stored) -> bool:
        """Return whether an attribute is part of a node's canonical form: it is neither noise nor at its default."""
        return not _is_noise(key) and value != self.defaults(op).get(key)

    def _canonical(self, op: str, attrs: bytes) -> CanonicalNode:
        """Compute the canonical form that `of` caches."""
        is_call = op in self._state.library
        functions: dict[FunctionSlot, str] = {(): op} if is_call else {}
        values: dict[str, Stored] = {}
        outlines: dict[str, Stored] = {}
        for key, stored in attr_sets.values_of(attrs).items():
            if not self.keeps(op, key, stored):
                continue
            value = attr_sets.without_weights(stored, self._state.reader.blob)
            named = _take_function_names(key, value) if attr_sets.named_functions(value) else {}
            functions |= named
            if key == "frame_name":
                value.s = stem(value.s.decode(errors="replace")).encode()
            values[key] = wire.canonical(value) if named or key == "frame_name" else stored
            outlines[key] = _type_and_shape(value.tensor) if value.HasField("tensor") else values[key]
        return CanonicalNode(_CALL if is_call else op, attr_sets.encode(values), attr_sets.encode(outlines), functions)


def _is_noise(key: str) -> bool:
    """Return whether an attribute is one that comparisons ignore, such as a private one or a shared name."""
    return key.startswith("_") or key in _NOISE


def _take_function_names(key: str, value: proto.AttrValue) -> dict[FunctionSlot, str]:
    """Blank the function names in an attribute's value and return them by slot. Noise under them is removed too."""
    names = {}
    pending: list[tuple[FunctionSlot, proto.AttrValue]] = [((key,), value)]
    for slot, each in pending:
        calls = {(*slot, number): call for number, call in enumerate(each.list.func)}
        if each.HasField("func"):
            calls[slot] = each.func
        for call_slot, call in calls.items():
            names[call_slot] = call.name
            call.name = ""
            for inner in sorted(call.attr):
                if _is_noise(inner):
                    del call.attr[inner]
                else:
                    pending.append(((*call_slot, inner), call.attr[inner]))
    return names


def _type_and_shape(tensor: proto.TensorProto) -> bytes:
    """Return a tensor serialized without its values."""
    return proto.TensorProto(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape).SerializeToString()
