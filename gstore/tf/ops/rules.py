"""What an op's definition demands of a node's attributes and device."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any

from gstore import proto
from gstore.core import attr_sets
from gstore.core.attr_values import FIELDS
from gstore.core.summaries import summarise
from gstore.errors import Fault, did_you_mean
from gstore.reporting import warning
from gstore.tf.ops.arguments import Attrs
from gstore.tf.ops.registry import Ops, builtin_ops, cpu_kernels
from gstore.values import DType

_DEVICE = re.compile(
    r"/?|(/job:([a-zA-Z]\w*|\*)|/(replica|task):(\d+|\*)|/(cpu|gpu|CPU|GPU):(\d+|\*)|/device:([a-zA-Z]\w*|\*)(:(\d+|\*))?)+",
    re.ASCII,
)
_ON_CPU = re.compile(r"/(device:)?(cpu|CPU)\b")
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


def attr_problems(definition: proto.OpDef, attrs: Attrs, excused: Container[str] = ()) -> Iterator[str]:
    """What is wrong with the declared attributes. `attrs` has the defaults filled in; `excused` ones may be absent."""
    for declared in definition.attr:
        if declared.name not in attrs:
            if declared.name not in excused:
                yield f"attribute {declared.name!r} ({declared.type}) is missing"
        elif problem := _value_problem(declared, attrs[declared.name]):
            yield f"attribute {declared.name!r} is {_text(attrs[declared.name])!r:.80}, but {problem}"


def _text(value: proto.AttrValue) -> str:
    return summarise(value.SerializeToString())[1]


def _value_problem(declared: proto.OpDef.AttrDef, value: proto.AttrValue) -> str | None:
    held, wants_list = value.WhichOneof("value"), declared.type.startswith("list(")
    field = FIELDS.get(declared.type[5:-1] if wants_list else declared.type)
    if held == "placeholder" or field is None:
        return None
    items: list[Any]
    if wants_list:
        if held not in ("list", None) or any(f.name != field for f, _ in value.list.ListFields()):
            return f"must be a {declared.type}"
        items = list(getattr(value.list, field))
    elif held != field:
        return f"must be of kind {declared.type}"
    else:
        items = [getattr(value, field)]
    if field == "type" and any(DType(item).is_ref or not item for item in items):
        return "may not be a reference type or invalid"
    if declared.has_minimum and (len(items) if wants_list else value.i) < declared.minimum:
        return f"must {'have a length of' if wants_list else 'be'} at least {declared.minimum}"
    if declared.HasField("allowed_values") and any(
        i not in getattr(declared.allowed_values.list, field) for i in items
    ):
        return f"must be among {_text(declared.allowed_values)}"
    return None


def constant_problem(op: str, attrs: bytes) -> str | None:
    """No op definition ties a Const's value to its type, and TensorFlow finds out only when it runs."""
    values = attr_sets.values_of(attrs) if op == "Const" else {}
    held, declared = attr_sets.peek(values.get("value")).tensor.dtype, attr_sets.peek(values.get("dtype")).type
    if held and declared and held != declared:
        return f"attribute 'value' is a {DType(held)} tensor, but 'dtype' is {DType(declared)}; convert one of them"
    return None


def deprecation(definition: proto.OpDef, producer: int) -> str | None:
    if not definition.HasField("deprecation") or producer < definition.deprecation.version:
        return None
    return (
        f"op {definition.name!r} was withdrawn at graph version {definition.deprecation.version},"
        f" and this graph is at {producer}: {definition.deprecation.explanation}"
    )


@lru_cache(maxsize=256)  # looking for a close name takes longer than a commit
def unknown_op(op: str) -> str:
    return f"op {op!r} is not known{did_you_mean(op, builtin_ops()) or '; give custom ops with ops= or --ops'}"


def name_warnings(name: str, function: str) -> Iterator[Fault]:
    if not _NODE_NAME.fullmatch(name):
        yield warning("bad_name", f"TensorFlow does not import a node named {name!r}", name, function=function)


def placement_warnings(ops: Ops, op: str, device: str, attrs: bytes) -> list[tuple[str, str]]:
    """Why TensorFlow may be unable to place such a node, as (kind, message)."""
    found = []
    if ops.get(op) is None:
        found.append(("unknown_op", unknown_op(op)))
    if not _DEVICE.fullmatch(device):
        found.append(("bad_device", f"device {device!r} does not parse; one that does is '/device:GPU:0'"))
    elif op in builtin_ops() and _ON_CPU.search(device) and not _has_cpu_kernel(op, ops.attrs(op, attrs)):
        found.append(("no_kernel", f"op {op!r} has no CPU kernel for these types, yet the device is {device!r}"))
    return found


def _has_cpu_kernel(op: str, attrs: Attrs) -> bool:
    def allows(constraint: proto.KernelDef.AttrConstraint) -> bool:
        value, allowed = attrs.get(constraint.name), constraint.allowed_values.list.type
        if value is None or not allowed:
            return True
        return all(dtype in allowed for dtype in ([value.type] if value.type else value.list.type))

    return any(all(map(allows, kernel.constraint)) for kernel in cpu_kernels().get(op, ()))
