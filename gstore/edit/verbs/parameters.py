"""The kinds of parameter that verbs have. Each says how a value comes from a script or a user, and how it is logged."""

import base64
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, NamedTuple, Protocol

from gstore import formats, proto
from gstore.core import attr_values, limits
from gstore.core.attr_sets import ReadBlob
from gstore.core.rows import NodeRow
from gstore.core.tensor import to_shape
from gstore.core.values import DType
from gstore.edit.edit_log import Edit
from gstore.edit.verbs.call import Call

UNLOGGED = object()  # a parameter whose `log` returns this is left out of the log


class Script(NamedTuple):
    """The context for reading the values in one edit script."""

    first_number: int  # the number that the mutation gives the first node that the script adds
    read_blob: ReadBlob


class NameTranslation(Protocol):
    """Translates the names in one logged edit to those of another graph, for a rebase."""

    edit: Edit

    def node(self, name: str) -> str:
        """Translate the name of an existing node."""

    def new_name(self, name: str) -> str:
        """Translate a name that the edit gives to a node."""

    def added_node(self, number: int) -> int:
        """Translate the number of a node that the script has added."""

    def tensor(self, text: str) -> str:
        """Translate an input, such as "x:1"."""

    def flat_tensor(self, text: str) -> str:
        """Translate the name of a tensor in a flat view."""

    def endpoint(self, text: str) -> str:
        """Translate an input or output of a new signature."""

    def scope(self, scope: str) -> str:
        """Translate a name scope."""

    def variable(self, name: str) -> str:
        """Translate the name of a variable."""

    def op(self, op: str) -> str:
        """Translate an op, which may be the name of a function."""

    def attr(self, key: str, logged: Any) -> Any:
        """Translate the names in an attribute's value, such as colocations."""

    def signature(self, key: str) -> str:
        """Translate the key of a signature."""

    def input_key(self, key: str) -> str:
        """Translate the key of an input of the edit's signature."""

    def output_key(self, key: str) -> str:
        """Translate the key of an output of the edit's signature."""

    def key_or_tensor(self, text: str, *, inputs_first: bool) -> str:
        """Translate a key of the edit's signature, or else a tensor."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of a verb, with the functions that convert its value.

    `read` turns JSON into what a user could give, `take` turns that into what the verb gets, and `log` turns that into
    JSON. `translate` gives the logged JSON the names of another graph, for a rebase. `read` and `take` may raise
    ValueError or TypeError, which the user sees as a refusal.
    """

    json_type: type | UnionType
    described: str  # how messages describe the JSON type
    take: Callable[[Call, Any], Any] | None = None
    log: Callable[[Any], Any] = lambda taken: taken
    read: Callable[[Script, Any], Any] = lambda script, value: value
    translate: Callable[[NameTranslation, Any], Any] = lambda names, value: value
    is_required: bool = True
    default: Any = None
    unless: str | None = None  # another parameter, which makes this one optional


def optional(parameter: Parameter, default: Any = None) -> Parameter:
    """Return a variant of a parameter that may be left out, and then has the value `default`."""
    return replace(parameter, is_required=False, default=default)


def text(what: str, most: int | None = limits.NAME_BYTES) -> Parameter:
    """Return a parameter for text that a store can hold, of at most `most` bytes. `what` names it in messages."""
    return Parameter(str, "text", take=lambda call, given: limits.checked_text(given, what, most))


def texts(what: str) -> Parameter:
    """Return an optional parameter that maps text keys to tensors. A node stands for its output 0."""

    def take(call: Call, given: Any) -> dict[str, str]:
        """Check the keys, and convert each value to the text of an input."""
        if not isinstance(given, Mapping | None):
            raise TypeError(f"{what} must be a mapping, not {given!r:.60}")
        pairs = (given or {}).items()
        return {limits.checked_text(key, f"key of {what}", limits.NAME_BYTES): call.tensor(each) for key, each in pairs}

    def read(script: Script, values: dict[str, Any]) -> dict[str, Any]:
        """Read each value of a script's mapping as a node."""
        return {key: read_node(script, value) for key, value in values.items()}

    def translate(names: NameTranslation, values: dict[str, Any]) -> dict[str, Any]:
        """Translate the tensors among the values, and keep the keys."""
        return {key: translate_tensors(names, value) for key, value in values.items()}

    return optional(Parameter(dict, "an object", take=take, read=read, translate=translate))


def translate_tensors(names: NameTranslation, value: Any) -> Any:
    """Translate a tensor's name, a list of them, or the keys of a mapping.

    A number stays as it is, since it stands for a node that the script adds.
    """
    if isinstance(value, list):
        return [translate_tensors(names, each) for each in value]
    if isinstance(value, dict):
        return {names.tensor(key): each for key, each in value.items()}
    return names.tensor(value) if isinstance(value, str) else value


def _translate_nodes(names: NameTranslation, value: Any) -> Any:
    """Translate a node's name, or its number if the script adds it, or a list of them."""
    if isinstance(value, list):
        return [_translate_nodes(names, each) for each in value]
    return names.node(value) if isinstance(value, str) else names.added_node(value)


def read_node(script: Script, value: Any) -> Any:
    """Read a node from a script, turning the script's number for an added node into the mutation's.

    A script numbers its added nodes from 0, whatever the mutation added before it.
    """
    is_number = type(value) is int and value >= 0
    return script.first_number + value if is_number else value


def _read_nodes(script: Script, values: list[Any]) -> list[Any]:
    """Read a list of nodes from a script."""
    return [read_node(script, value) for value in values]


def read_attr(script: Script, value: Any) -> Any:
    """Read an attribute's value from a script.

    An object is a blob's digest, base64 bytes or protobuf's JSON, and becomes an AttrValue. Other values stay as they
    are.
    """
    if not isinstance(value, dict):
        return value
    if "blob" in value:
        return proto.AttrValue.FromString(script.read_blob(str(value["blob"])))
    return read_inline_attr(value)


def read_inline_attr(value: dict[str, Any]) -> proto.AttrValue:
    """Read an AttrValue that is given as base64 bytes or as protobuf's JSON."""
    if "bytes" in value:
        return proto.AttrValue.FromString(base64.b64decode(value["bytes"], validate=True))
    return formats.text.from_json(value, proto.AttrValue())


def small_attr(logged: Any) -> proto.AttrValue | None:
    """Return a logged attribute that may hold names, or None for a tensor or a blob."""
    may_hold_names = isinstance(logged, dict) and logged.keys().isdisjoint(("blob", "tensor"))
    return read_inline_attr(logged) if may_hold_names else None


def translate_attrs(names: NameTranslation, values: dict[str, Any]) -> dict[str, Any]:
    """Translate the names in a mapping of logged attribute values."""
    return {key: names.attr(key, value) for key, value in values.items()}


def read_attrs(script: Script, values: dict[str, Any]) -> dict[str, Any]:
    """Read a mapping of attribute values from a script."""
    return {key: read_attr(script, value) for key, value in values.items()}


def several(given: Any) -> list[Any]:
    """Return the given items as a list. A single name or node becomes a list of one."""
    is_several = isinstance(given, list | tuple) or (isinstance(given, Iterable) and not isinstance(given, str))
    return list(given) if is_several else [given]


def _take_node(call: Call, given: Any) -> NodeRow:
    """Return the applied row of one node."""
    [row] = call.rows([given])
    return row


def take_tensors(call: Call, given: Any) -> list[str]:
    """Return the text of each input that is given, alone or in a list."""
    return [call.tensor(each) for each in several(given)]


def _take_index(call: Call, given: Any) -> int:
    """Return an input's index as an int. Raise ValueError unless it is a whole number within the limit."""
    if not hasattr(given, "__index__") or not 0 <= given <= limits.PORT:
        raise ValueError(f"an input's index counts from 0, so it cannot be {given!r:.40}")
    return int(given)


def take_dtype(given: Any) -> DType | None:
    """Convert a type as a user gives it to a DType. None stays None."""
    return None if given is None else attr_values.to_dtype(given)


_A_NODE = "a name or the number of an added node"

NODE = Parameter(
    str | int, _A_NODE, take=_take_node, log=lambda row: row.name, read=read_node, translate=_translate_nodes
)
NODES = Parameter(
    list,
    "a list",
    take=Call.rows,
    log=lambda rows: [row.name for row in rows],
    read=_read_nodes,
    translate=_translate_nodes,
)
# A node that a primitive stages a change to.
DRAFT = Parameter(str | int, _A_NODE, read=read_node, translate=_translate_nodes)
NEW_NAME = replace(text("node name"), translate=lambda names, name: names.new_name(name))
TENSOR = Parameter(str | int, _A_NODE, take=Call.tensor, read=read_node, translate=translate_tensors)
TENSORS = Parameter(list, "a list", take=take_tensors, read=_read_nodes, translate=translate_tensors)
CONTROL = Parameter(str | int, _A_NODE, take=Call.control, read=read_node, translate=_translate_nodes)
CONTROLS = replace(TENSORS, take=lambda call, given: [call.control(each) for each in several(given)])
INDEX = Parameter(int, "a number", take=_take_index)
OP = replace(text("op"), translate=lambda names, op: names.op(op))
ATTR = Parameter(object, "a value", read=read_attr, translate=lambda names, value: names.attr(names.edit["key"], value))
ATTRS = Parameter(dict, "an object", read=read_attrs, translate=translate_attrs)
SHAPE = Parameter(
    list | None, "a list of sizes, or null", take=lambda call, given: to_shape(given), log=lambda shape: shape.dims
)
FLAG = optional(Parameter(bool, "true or false", log=lambda is_set: True if is_set else UNLOGGED), default=False)
SIGNATURE = optional(
    Parameter(
        str | None,
        "text",
        log=lambda key: UNLOGGED if key is None else key,
        translate=lambda names, key: key and names.signature(key),
    )
)
