"""What would break a client of one model, if another were served in its place."""

from collections.abc import Iterator, Mapping
from typing import Literal

from gstore import proto
from gstore.analysis.checks.interface import implied_signature, signature_of_nodes
from gstore.core.errors import Fault
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_from_proto
from gstore.core.values import DType
from gstore.tf import signatures
from gstore.tf.state import State
from gstore.tf.variables.values import fits

# How a shape may change. An input must take all that it took, and an output must be of the shape that was promised.
Leeway = Literal["wider", "narrower", "none"]


def client_breaks(old: State, new: State) -> list[Fault]:
    """Return a fault for each change that would break a client of `old`.

    Clients of a graph without signatures go by the names of its inputs and outputs.
    """
    found = list(_tag_breaks(old, new))
    for key in old.signatures.served:
        label = f"signature {key!r}"
        if key in new.signatures:
            found += _signature_breaks(label, old.signatures[key], new.signatures[key])
        else:
            found.append(_break(label, "is gone"))
    if not old.signatures.served:
        was = implied_signature(old)
        outputs, inputs = ([row.name for row in new.body(MAIN).named(names)] for names in (was.outputs, was.inputs))
        found += _signature_breaks("the graph", was, signature_of_nodes(new, outputs, inputs))
    return found


def _break(subject: str, problem: str) -> Fault:
    """Return the fault for one thing that would break clients."""
    return Fault("breaks_clients", f"{subject} {problem}", subject=subject)


def _tag_breaks(old: State, new: State) -> Iterator[Fault]:
    """Yield a fault if a SavedModel has other tags, by which a loader finds it."""
    was, now = (",".join(sorted(set(state.meta_graph.tags))) for state in (old, new))
    if old.meta_graph.is_saved_model and new.meta_graph.is_saved_model and was != now:
        yield _break("the set of tags", f"changes from {was!r} to {now!r}")


def _signature_breaks(label: str, old: proto.SignatureDef, new: proto.SignatureDef) -> Iterator[Fault]:
    """Yield what would break the clients of one signature."""
    if signatures.is_for_examples(old) and old.method_name != new.method_name:
        yield _break(f"the method of {label}", f"changes from {old.method_name!r} to {new.method_name!r}")
    yield from _key_breaks("input", label, old.inputs, new.inputs, "wider")
    was_required, is_required = (each.inputs.keys() - each.defaults.keys() for each in (old, new))
    for key in sorted(is_required - was_required):
        problem = "has lost its default" if key in old.inputs else "is new, and has no default"
        yield _break(f"input {key!r} of {label}", problem)
    yield from _key_breaks("output", label, old.outputs, new.outputs, "narrower")


def _key_breaks(
    side: str, label: str, old: Mapping[str, proto.TensorInfo], new: Mapping[str, proto.TensorInfo], leeway: Leeway
) -> Iterator[Fault]:
    """Yield a fault for each of a signature's inputs, or outputs, that is gone or no longer fits."""
    for key in sorted(old):
        subject = f"{side} {key!r} of {label}"
        if key not in new:
            yield _break(subject, "is gone")
        elif not is_compatible(old[key], new[key], leeway):
            yield _break(subject, f"changes from {type_and_shape(old[key])} to {type_and_shape(new[key])}")


def is_compatible(old: proto.TensorInfo, new: proto.TensorInfo, leeway: Leeway) -> bool:
    """Return whether an input or output keeps its encoding and its types, and its shapes within the leeway."""
    was, now = signatures.dense_infos(old), signatures.dense_infos(new)
    is_same_kind = old.WhichOneof("encoding") == new.WhichOneof("encoding") and len(was) == len(now)
    return is_same_kind and all(_keeps_type_and_shape(*pair, leeway) for pair in zip(was, now, strict=True))


def _keeps_type_and_shape(old: proto.TensorInfo, new: proto.TensorInfo, leeway: Leeway) -> bool:
    """Return whether a dense tensor keeps its type, and its shape within the leeway."""
    was, now = shape_from_proto(old.tensor_shape), shape_from_proto(new.tensor_shape)
    keeps_shape = {"wider": fits(was, now), "narrower": fits(now, was), "none": was == now}[leeway]
    return DType(old.dtype).base == DType(new.dtype).base and keeps_shape


def type_and_shape(info: proto.TensorInfo) -> str:
    """Return a signature tensor's type and shape as text."""
    sparse = "sparse " if info.HasField("coo_sparse") else ""
    return sparse + " ".join(
        f"{DType(each.dtype)}{shape_from_proto(each.tensor_shape)}" for each in signatures.dense_infos(info)
    )
