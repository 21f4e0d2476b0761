"""Refusing a history operation that would bring in the weights of an expired revision."""

from gstore.core.blobs import LEAST_ENCODED_BYTES
from gstore.edit.workspace import Workspace
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.write import new_blobs
from gstore.tf.checkpoint import layout


def refuse_expired_values(workspace: Workspace, source: RevisionReader) -> None:
    """Raise NotFoundError if the workspace has taken tensors from a revision that has expired.

    That holds even while the store has those tensors for another graph. Nodes and other parts may still be taken.
    """
    delta = workspace.overlay.delta
    takes_variables = any(new and layout.holds_values(key) for key, (_, new) in delta.parts.items())
    values = (each.value for each in new_blobs.values_set_by(delta))
    if takes_variables or any(value.stub and value.size > LEAST_ENCODED_BYTES for value in values):
        source.require_values()
