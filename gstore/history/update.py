"""The Delta that turns a graph into a file which another tool edited. Nodes are matched by name."""

from dataclasses import replace

from gstore.core.in_memory import NO_COLUMNS
from gstore.core.rows import MAIN, Delta
from gstore.edit.commit_warnings import loader_warnings
from gstore.edit.step import Step
from gstore.edit.workspace import Workspace
from gstore.errors import Advice, MutationError
from gstore.formats.model import Model
from gstore.formats.replacing import parts_replaced_by
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import Identity, State

_KEEP_WHAT_IS_NAMED = Advice("keep it in the file, or load the file as a new graph")


def update(workspace: Workspace, model: Model) -> None:
    """Make the graph equal to a model, but keep the parts that the model's format cannot hold."""
    overlay = workspace.overlay
    overlay.blobs.update(model.blobs)
    delta = Delta()
    for body in dict.fromkeys([MAIN, *workspace.state.library, *model.bodies]):
        Step(workspace, body, delta).replace_body(model.bodies.get(body, NO_COLUMNS))
    for key in parts_replaced_by(model, overlay):
        delta.parts.put(key, overlay.digest(key), model.parts.get(key))

    source = State(model.reader(), workspace.state.custom_ops, Identity.apart("the file"))
    try:
        workspace.apply(delta, source)
    except MutationError as error:
        raise MutationError(*(replace(fault, advice=_KEEP_WHAT_IS_NAMED) for fault in error.faults)) from None

    is_whole_export = model.speaks_of(Part(PartKind.OBJECT_GRAPH).key)
    reaches_functions = any(changes for body, changes in delta.bodies.items() if body != MAIN)
    if not is_whole_export and not reaches_functions:
        workspace.warnings += loader_warnings(workspace.state, delta)
