"""Keeping the files beside a SavedModel true to the model: Keras 2's metadata, and the warm-up requests."""

from gstore.core.delta import Delta, PartWrites
from gstore.core.rows import MAIN
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.result_edits import altered_nodes
from gstore.edit.workspace import Workspace
from gstore.tf import signatures, warmup, wrappers
from gstore.tf.parts import KERAS_METADATA, WARMUP_REQUESTS
from gstore.tf.state import State


def update_side_files(workspace: Workspace) -> None:
    """Drop what the workspace's changes have made stale in the files beside the model."""
    if outdates_keras_metadata(workspace.state, workspace.overlay.delta):
        drop_keras_metadata(workspace)
    drop_unfit_requests(workspace)


def outdates_keras_metadata(state: State, delta: Delta) -> bool:
    """Return whether a delta that led to `state` changes what the functions compute, and there is Keras metadata.

    Keras 2 rebuilds its layers from that file, and so would run the model as it was.
    """
    if not state.reader.digest(KERAS_METADATA.key):
        return False
    for body, changes in delta.bodies.items():
        rows = state.body(body).numbered(altered_nodes(changes)) if body == MAIN or body in state.library else []
        if body == MAIN and rows:
            captured = wrappers.captured_constants(state)
            rows = [row for row in rows if row.name in captured]
        loses_result = body in state.library and any(
            old and old.stand_in and not new for old, new in changes.nodes.values()
        )
        if rows or loses_result:
            return True
    return False


def drop_keras_metadata(workspace: Workspace) -> None:
    """Remove `keras_metadata.pb` from the model."""
    _write(workspace, workspace.state.meta_graph.without_keras_metadata())


def drop_unfit_requests(workspace: Workspace) -> None:
    """Leave out the warm-up requests that no longer fit, if the signatures or the requests have changed."""
    delta = workspace.overlay.delta
    if WARMUP_REQUESTS.key in delta.parts or signatures.changed_keys(delta):
        _write(workspace, warmup.without_unfit_requests(workspace.state))


def _write(workspace: Workspace, writes: PartWrites) -> None:
    """Apply some part writes."""
    builder = DeltaBuilder(workspace, MAIN)
    builder.write(writes)
    builder.apply()
