"""Keeping the files beside a merged model true to it."""

from gstore.edit import side_files
from gstore.edit.workspace import Workspace
from gstore.history.merge.branches import branch_delta
from gstore.history.merge.sides import Three
from gstore.tf.parts import KERAS_METADATA


def update_side_files(merged: Workspace, sides: Three[Workspace]) -> None:
    """Drop the warm-up requests that no longer fit, and Keras metadata that neither side had with these functions."""
    side_files.drop_unfit_requests(merged)
    digest = merged.overlay.digest(KERAS_METADATA.key)
    if digest is None:
        return
    owners = [side for side in (sides.ours, sides.theirs) if side.overlay.digest(KERAS_METADATA.key) == digest]
    if all(side_files.outdates_keras_metadata(merged.state, branch_delta(side, merged)) for side in owners):
        side_files.drop_keras_metadata(merged)
