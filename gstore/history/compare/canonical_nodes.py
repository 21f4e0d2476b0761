"""A node without the noise that differs between two exports of one model."""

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


Place = tuple[str | int, ...]  # where a node names a function, such as ("body",) or ("branches", 2). Its op is ()


class Meaning(NamedTuple):
    """`attrs` has no noise, no defaults and no names of functions. `outline` also lacks the values of tensors."""

    op: str
    attrs: bytes
    outline: bytes
    functions: Mapping[Place, str]


def stem(name: str) -> str:
    """A name without the numbers that TensorFlow and Keras count up.

    >>> stem("functional_5/dense_12/MatMul_1"), stem("lstm_2_while_body_3051"), stem("block1/conv2d")
    ('functional/dense/MatMul', 'lstm_while_body', 'block1/conv2d')
    """
    return _COUNTER.sub("", name)


def output_name(spelling: str) -> str:
    """In a function an input names its output, as in `unique:idx:0`, and the index counts within that."""
    return spelling.strip(":0123456789")


def meanings_of(state: State) -> "Meanings":
    return state.cached("meanings", lambda: Meanings(state))


class Meanings:
    """Those of one state's nodes. Nodes that run alike share one."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._known: dict[tuple[str, bytes], Meaning] = {}
        self._defaults: dict[str, dict[str, Stored]] = {}

    def of(self, op: str, attrs: bytes) -> Meaning:
        if (op, attrs) not in self._known:
            self._known[op, attrs] = self._meaning(op, attrs)
        return self._known[op, attrs]

    def plain_row(self, row: NodeRow) -> NodeRow:
        meaning = self.of(row.op, row.attrs)
        return row._replace(op=meaning.op, attrs=meaning.attrs)

    def defaults(self, op: str) -> dict[str, Stored]:
        if op not in self._defaults:
            given = self._state.ops.defaults(op)
            self._defaults[op] = {key: attr_sets.store(key, value, Blobs()) for key, value in given.items()}
        return self._defaults[op]

    def _meaning(self, op: str, attrs: bytes) -> Meaning:
        is_call = op in self._state.library
        functions: dict[Place, str] = {(): op} if is_call else {}
        values: dict[str, Stored] = {}
        outlines: dict[str, Stored] = {}
        for key, stored in attr_sets.decode(attrs).values.items():
            if _is_noise(key) or stored == self.defaults(op).get(key):
                continue
            value = attr_sets.without_weights(stored, self._state.reader.blob)
            named = _take_function_names(key, value)
            functions |= named
            if key == "frame_name":
                value.s = stem(value.s.decode(errors="replace")).encode()
            values[key] = wire.canonical(value) if named or key == "frame_name" else stored
            outlines[key] = _type_and_shape(value.tensor) if value.HasField("tensor") else values[key]
        return Meaning(_CALL if is_call else op, attr_sets.encode(values), attr_sets.encode(outlines), functions)


def _is_noise(key: str) -> bool:
    return key.startswith("_") or key in _NOISE


def _take_function_names(key: str, value: proto.AttrValue) -> dict[Place, str]:
    """Blank the names in a value, and return them by their place."""
    names = {}
    pending: list[tuple[Place, proto.AttrValue]] = [((key,), value)]
    for place, each in pending:
        calls = {(*place, number): call for number, call in enumerate(each.list.func)}
        if each.HasField("func"):
            calls[place] = each.func
        for where, call in calls.items():
            names[where] = call.name
            call.name = ""
            for inner in sorted(call.attr):
                if _is_noise(inner):
                    del call.attr[inner]
                else:
                    pending.append(((*where, inner), call.attr[inner]))
    return names


def _type_and_shape(tensor: proto.TensorProto) -> bytes:
    return proto.TensorProto(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape).SerializeToString()
