"""Keeping a merged model the same for all its loaders, where each side was so by itself."""

from collections.abc import Iterator

from gstore.core.errors import Fault
from gstore.core.reader import renaming_between
from gstore.edit import side_files
from gstore.edit.result_edits import altered_nodes
from gstore.edit.review.loaders import clone_faults, inlined_faults, is_inlined
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.sides import Three
from gstore.tf.parts import KERAS_METADATA


def missed_copy_faults(merged: Workspace, sides: Three[Workspace]) -> Iterator[Fault]:
    """Yield an error if one side has edited a function that the other side has inlined or cloned."""
    state = merged.state
    if not state.meta_graph.has_object_graph:
        return
    for side in (sides.ours, sides.theirs):
        renaming = renaming_between(side.overlay, merged.overlay)
        changes = branch_delta(sides.base, side).bodies
        altered = {renaming.new(body): altered_nodes(each) for body, each in changes.items()}
        edited = {body: ids for body, ids in altered.items() if ids and body in state.library}
        if not is_inlined(side.state):
            yield from inlined_faults(sides.base.state, state, edited)
        from_other_side = [name for name in state.library if renaming.old(name) not in side.state.library]
        yield from clone_faults(sides.base.state, state, edited, from_other_side)


def update_side_files(merged: Workspace, sides: Three[Workspace]) -> None:
    """Drop the warm-up requests that no longer fit, and Keras metadata that neither side had with these functions."""
    side_files.drop_unfit_requests(merged)
    digest = merged.overlay.digest(KERAS_METADATA.key)
    if digest is None:
        return
    owners = [side for side in (sides.ours, sides.theirs) if side.overlay.digest(KERAS_METADATA.key) == digest]
    if all(side_files.outdates_keras_metadata(merged.state, branch_delta(side, merged)) for side in owners):
        side_files.drop_keras_metadata(merged)
