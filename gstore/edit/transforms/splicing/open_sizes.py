"""Reviewing each placeholder of a fixed size that a splice replaces by a tensor whose size is open."""

from gstore import proto
from gstore.analysis.baked_sizes.constants import baked_size_faults
from gstore.analysis.baked_sizes.flow import SizeChange
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.shape_info import Dims
from gstore.core.errors import Advice, listed
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_to_proto
from gstore.core.values import Shape
from gstore.edit.context import EditContext
from gstore.edit.transforms.splicing.connections import Connections, Endpoint
from gstore.edit.transforms.splicing.source import read_state
from gstore.tf.state import State

_FIX_THE_SIZE = Advice("give that tensor the same fixed size, or export the model again with the size open")


def review_open_sizes(context: EditContext, connections: Connections) -> None:
    """Refuse a checked splice that opens a size which constants seem to hold. Call this before the host changes.

    A TensorFlow 2 model gets an EnsureShape for such a tensor, so only its batch size needs a review.
    """
    sides = (context.state, connections.host_replacements), (connections.source, connections.imported_replacements)
    for side, replacements in sides:
        for name, tensor in replacements.items():
            placeholder = connections.placeholder(name, side)
            if _opened_sizes(placeholder.dims, tensor.dims):
                _review(context, side, placeholder, _once_connected(context, connections, tensor))


def _opened_sizes(fixed: Dims, given: Dims) -> dict[int, int]:
    """Return, by axis, the sizes that `fixed` has and `given` leaves open."""
    sizes = enumerate(fixed or ())
    return {axis: size for axis, size in sizes if size and (given is None or given[axis] is None)}


def _once_connected(context: EditContext, connections: Connections, tensor: Endpoint) -> Endpoint:
    """Return an endpoint with the shape that it has once the source's placeholders are replaced."""
    if not tensor.is_imported or not connections.imported_replacements:
        return tensor
    graph = proto.GraphDef()
    graph.CopyFrom(connections.graph)
    for node in graph.node:
        replacement = connections.imported_replacements.get(node.name)
        if replacement and replacement.dims is not None:
            declared = connections.placeholder(node.name, connections.source)
            dims = shape_info.merged(declared.dims, replacement.dims)
            node.attr["shape"].shape.CopyFrom(shape_to_proto(Shape(dims)))
    connected = read_state(context, graph)
    [row] = connected.body(MAIN).require([tensor.row.name])
    return Endpoint.of(tensor.name, connected, row, tensor.port, is_imported=True)


def _review(context: EditContext, side: State, placeholder: Endpoint, tensor: Endpoint) -> None:
    """Note the baked sizes that one replacement opens, or else warn if an EnsureShape will hold the batch size."""
    if not shape_info.compatible(placeholder.dims, tensor.dims):
        wanted, given = shape_info.text(placeholder.dims), shape_info.text(tensor.dims)
        problem = f"{placeholder.name!r} takes the shape {wanted}, but once connected {tensor.name!r} has {given}"
        context.refuse_if_checked("ill_formed", problem, placeholder.name)
        return
    is_checked_at_run_time = context.state.meta_graph.has_object_graph
    for axis, size in _opened_sizes(placeholder.dims, tensor.dims).items():
        if axis and is_checked_at_run_time:
            continue
        opened = tuple(None if at == axis else each for at, each in enumerate(placeholder.dims or ()))
        faults = baked_size_faults(side, SizeChange(placeholder.name, placeholder.dims, opened))
        constants = [name for fault in faults for name in fault.nodes]
        if constants:
            problem = (
                f"tracing seems to have baked the size {size} of axis {axis} of {placeholder.name!r} into the constants"
                f" {listed(constants)}, but {tensor.name!r} leaves that size open"
            )
            context.refuse_if_checked("baked_size", problem, *constants, advice=_FIX_THE_SIZE)
        elif is_checked_at_run_time:
            problem = (
                f"{placeholder.name!r} takes batches of {size}, so a run fails if {tensor.name!r} has another size"
            )
            context.warn("open_size", problem)
