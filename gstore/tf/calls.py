"""The functions that nodes run. A call runs one, and could be replaced by its body, unlike If, Case and While."""

from collections.abc import Mapping
from typing import NamedTuple

from gstore import proto
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.tf.ops.families import CALL, CASE, WHILE
from gstore.tf.state import State

Bindings = Mapping[str, proto.AttrValue]


class Callee(NamedTuple):
    """The function that a call runs. `bindings` has the call's value for each attribute that the function declares."""

    name: str
    bindings: Bindings


def may_be_call(state: State, columns: Columns) -> Mask:
    """Return a mask of the nodes whose op could be a call. It is a quick filter to apply before `callee`."""
    return columns.is_op(CALL | set(state.library))


def callee(state: State, op: str, attrs: bytes) -> Callee | None:
    """Return the function that a node calls, or None if it is no call. The function may be absent from the library."""
    if op in CALL:
        function = state.ops.attrs(op, attrs).get("f", proto.AttrValue()).func
        name, given = function.name, dict(function.attr)
    elif op in state.library:
        name, given = op, dict(state.ops.attrs(op, attrs))
    else:
        return None
    runs_an_op = name not in state.library and state.ops.get(name) is not None
    return None if runs_an_op else with_bindings(state, name, given)


def callees(state: State, op: str, attrs: Bindings) -> list[Callee]:
    """Return the branches of an If or a Case, or the condition and the body of a While."""
    absent = proto.AttrValue()
    if op in CASE:
        functions = list(attrs.get("branches", absent).list.func)
    else:
        keys = ("cond", "body") if op in WHILE else ("then_branch", "else_branch")
        functions = [attrs.get(key, absent).func for key in keys]
    return [with_bindings(state, function.name, function.attr) for function in functions]


def with_bindings(state: State, function: str, given: Bindings) -> Callee:
    """Return a Callee that binds each attribute of `function` to its `given` value, or else to its default."""
    declared = state.library.signature(function)
    if declared is None:
        return Callee(function, {})
    values = state.ops.defaults(function) | dict(given)
    return Callee(function, {attr.name: values[attr.name] for attr in declared.attr if attr.name in values})


def bound(state: State, attrs: bytes, bindings: Bindings, blobs: Blobs) -> bytes:
    """Return a body node's attribute set with the caller's values in place of placeholders.

    Large values go to `blobs`.
    """
    if not bindings:
        return attrs
    values, extras = attr_sets.decode(attrs)
    changed = dict(values)
    for key, stored in values.items():
        value = attr_sets.without_weights(stored, state.reader.blob)
        if _bind(value, bindings):
            changed[key] = attr_sets.store(key, value, blobs)
    return attr_sets.encode(changed, extras)


def _bind(value: proto.AttrValue, bindings: Bindings) -> bool:
    """Fill in a value's placeholders in place, also within its function references. Return whether any was filled."""
    is_changed = False
    pending = [value]
    while pending:
        each = pending.pop()
        if each.placeholder in bindings:
            each.CopyFrom(bindings[each.placeholder])
            is_changed = True
        else:
            pending += [inner for function in attr_sets.named_functions(each) for inner in function.attr.values()]
    return is_changed
