"""What an op's definition demands of a node's attributes and device."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import attr_sets
from gstore.core.attr_values import FIELDS
from gstore.core.errors import Advice, Fault, did_you_mean, listed
from gstore.core.reporting import warning
from gstore.core.summaries import summarise
from gstore.core.values import DType
from gstore.tf.ops.arguments import Attrs
from gstore.tf.ops.registry import Ops, builtin_ops, cpu_kernels

_DEVICE = re.compile(
    r"/?|(/job:([a-zA-Z]\w*|\*)|/(replica|task):(\d+|\*)|/(cpu|gpu|CPU|GPU):(\d+|\*)|/device:([a-zA-Z]\w*|\*)(:(\d+|\*))?)+",
    re.ASCII,
)
_ON_CPU = re.compile(r"/(device:)?(cpu|CPU)\b")
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


class Problem(NamedTuple):
    """A fault that any node with a certain op, device and attributes has. The fields are those of Fault."""

    kind: str
    message: str
    subject: str = ""
    advice: Advice | None = None


def attr_problems(definition: proto.OpDef, attrs: Attrs, excused: Container[str] = ()) -> Iterator[Problem]:
    """Yield a problem for each declared attribute that is missing or invalid.

    `attrs` must have the defaults filled in. The attributes in `excused` may be absent.
    """
    for declared in definition.attr:
        key = declared.name
        if key not in attrs:
            if key not in excused:
                yield _bad_attr(f"attribute {key!r} ({declared.type}) is missing")
        elif demand := _unmet_demand(declared, attrs[key]):
            yield _bad_attr(f"attribute {key!r} is {_text(attrs[key])!r:.80}, but {demand}")


def _bad_attr(message: str, advice: Advice | None = None) -> Problem:
    """Return a problem of the kind "bad_attr"."""
    return Problem("bad_attr", message, subject=message, advice=advice)


def _text(value: proto.AttrValue) -> str:
    """Return an attribute's value as one line for a message."""
    return summarise(value.SerializeToString()).text


def _unmet_demand(declared: proto.OpDef.AttrDef, value: proto.AttrValue) -> str | None:
    """Return a clause such as "must be at least 1" if a value breaks its declaration, and otherwise None."""
    wants_list = declared.type.startswith("list(")
    field = FIELDS.get(declared.type.removeprefix("list(").removesuffix(")"))
    held = value.WhichOneof("value")
    if held == "placeholder" or field is None:
        return None
    if wants_list:
        has_other_items = any(described.name != field for described, _ in value.list.ListFields())
        if held not in ("list", None) or has_other_items:
            return f"must be a {declared.type}"
    elif held != field:
        return f"must be of kind {declared.type}"

    items: list[Any] = list(getattr(value.list, field)) if wants_list else [getattr(value, field)]
    if field == "type" and any(DType(item).is_ref or not item for item in items):
        return "may not be a reference type or invalid"
    if declared.has_minimum and wants_list and len(items) < declared.minimum:
        return f"must have a length of at least {declared.minimum}"
    if declared.has_minimum and not wants_list and value.i < declared.minimum:
        return f"must be at least {declared.minimum}"
    allowed = getattr(declared.allowed_values.list, field)
    if declared.HasField("allowed_values") and any(item not in allowed for item in items):
        return f"must be among {_text(declared.allowed_values)}"
    return None


def constant_problems(op: str, attrs: bytes) -> Iterator[Problem]:
    """Yield a problem if a Const's value is not of its `dtype`.

    No op definition ties the two, so TensorFlow finds out only when it runs.
    """
    if op not in ("Const", "HostConst"):
        return
    values = attr_sets.values_of(attrs)
    held = attr_sets.peek(values.get("value")).tensor.dtype
    declared = attr_sets.peek(values.get("dtype")).type
    if held and declared and held != declared:
        message = f"attribute 'value' is a {DType(held)} tensor, but 'dtype' is {DType(declared)}"
        yield _bad_attr(message, Advice("set one of them to match the other"))


def deprecation_problems(definition: proto.OpDef, producer: int) -> Iterator[Problem]:
    """Yield a problem if the op had been withdrawn by the graph version `producer`."""
    if definition.HasField("deprecation") and producer >= definition.deprecation.version:
        message = (
            f"op {definition.name!r} was withdrawn at graph version {definition.deprecation.version},"
            f" and this graph is at {producer}: {definition.deprecation.explanation}"
        )
        yield Problem("deprecated_op", message, definition.name)


@lru_cache(maxsize=256)  # looking for a close name takes longer than a commit
def unknown_op(op: str) -> Problem:
    """Return the problem for an op that has no definition, with a similar op's name if there is one."""
    message = f"op {op!r} is not known"
    if suggestion := did_you_mean(op, builtin_ops()):
        return Problem("unknown_op", message + suggestion, op)
    return Problem("unknown_op", message, op, Advice("give custom ops with ops=", "give custom ops with --ops"))


def custom_op(op: str) -> Problem:
    """Return the problem for an op that is defined, but needs a library of custom kernels to run."""
    message = f"op {op!r} is not one of TensorFlow's own"
    return Problem("custom_op", message, op, Advice("whoever runs the model must first load the library that has it"))


def is_good_name(name: str) -> bool:
    """Return whether TensorFlow imports a node with this name."""
    return _NODE_NAME.fullmatch(name) is not None


def name_warnings(name: str, function: str) -> Iterator[Fault]:
    """Yield a warning if TensorFlow would refuse to import a node with this name."""
    if not is_good_name(name):
        yield warning("bad_name", f"TensorFlow does not import a node named {name!r}", name, function=function)


def node_warnings(ops: Ops, op: str, device: str, attrs: bytes) -> Iterator[Problem]:
    """Yield the reasons why TensorFlow may be unable to place such a node, or may not do what was meant."""
    definition = ops.get(op)
    if definition is None:
        yield unknown_op(op)
    elif not ops.is_stock(op) and not ops.is_given(op):
        yield custom_op(op)
    if definition is not None:
        yield from _unknown_attrs(definition, attrs)
    yield from device_warnings(ops, op, device, attrs)


def device_warnings(ops: Ops, op: str, device: str, attrs: bytes) -> Iterator[Problem]:
    """Yield the reason why TensorFlow would be unable to place such a node on a device, if there is one."""
    if not _DEVICE.fullmatch(device):
        yield Problem("bad_device", f"device {device!r} does not parse; one that does is '/device:GPU:0'", device)
    elif _ON_CPU.search(device) and _may_lack_cpu_kernel(op) and not _has_cpu_kernel(ops, op, attrs):
        yield Problem("no_kernel", f"op {op!r} has no CPU kernel for these types, yet the device is {device!r}", op)


def _unknown_attrs(definition: proto.OpDef, attrs: bytes) -> Iterator[Problem]:
    """Yield a problem for each attribute that the op does not declare, unless its name starts with an underscore."""
    declared = [attr.name for attr in definition.attr]
    for key in attr_sets.values_of(attrs):
        if key not in declared and not key.startswith("_"):
            message = f"op {definition.name!r} has no attribute {key!r}, so it has no effect"
            yield Problem("unknown_attr", message + did_you_mean(key, declared), key)


@lru_cache(maxsize=4096)
def _may_lack_cpu_kernel(op: str) -> bool:
    """Return whether an op is TensorFlow's own, and has CPU kernels only for certain types or none at all."""
    kernels = cpu_kernels(op)
    return all(kernel.constraint for kernel in kernels) if kernels else op in builtin_ops()


def _has_cpu_kernel(ops: Ops, op: str, encoded: bytes) -> bool:
    """Return whether TensorFlow has a CPU kernel for the op with the types in an attribute set."""

    def is_met(constraint: proto.KernelDef.AttrConstraint) -> bool:
        """Return whether the node's types satisfy one of a kernel's constraints."""
        value = ops.attr(op, encoded, constraint.name)
        allowed = constraint.allowed_values.list.type
        if value is None or not allowed:
            return True
        types = [value.type] if value.type else value.list.type
        return all(dtype in allowed for dtype in types)

    return any(all(map(is_met, kernel.constraint)) for kernel in cpu_kernels(op))


def warning_for(problem: Problem, names: Sequence[str]) -> Fault:
    """Return one warning for all the named nodes that share a problem."""
    message = f"{listed(names, 3)}: {problem.message}"
    return warning(problem.kind, message, *names, advice=problem.advice, subject=problem.subject)
