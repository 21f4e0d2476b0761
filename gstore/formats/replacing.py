"""Choosing which of a graph's parts a file replaces, when the file is committed as the next revision."""

from gstore.core import parts
from gstore.core.reader import GraphReader
from gstore.formats.assemble import Contents
from gstore.formats.kinds import SAVED_MODEL
from gstore.formats.model import Model
from gstore.tf.checkpoint import layout, writer


def parts_replaced_by(model: Model, graph: GraphReader) -> list[str]:
    """Return the keys of the parts to take from the file, or to remove if the file lacks them.

    A GraphDef says nothing of the signatures and variables around it, so those stay. Node orders and the functions'
    storage names are left to the matching.
    """
    all_keys = (*graph.parts(), *model.parts)
    keys = {key for key in all_keys if model.covers_part(key) and not key.startswith(parts.ORDER)}
    keys.discard(parts.STORAGE_NAMES)
    if _is_own_export(model, graph):
        keys = {key for key in keys if not layout.is_of_checkpoint(key)}
    if _export_omitted_fingerprint(model, graph):
        keys -= {parts.FINGERPRINT, parts.FINGERPRINTED}
    return sorted(keys)


def _is_own_export(model: Model, graph: GraphReader) -> bool:
    """Return whether the model's checkpoint is what the graph, with its edited variables, exports.

    A checkpoint with new values is exported as new files, and those change nothing when they come back.
    """
    return writer.has_new_values(graph) and writer.export_alike(graph, model.reader())


def _export_omitted_fingerprint(model: Model, graph: GraphReader) -> bool:
    """Return whether the model lacks the graph's fingerprint, and that fingerprint is stale for the model.

    An export leaves out a stale fingerprint, so the file that comes back without it has not removed it.
    """
    lacks_fingerprint = parts.SAVED_MODEL in model.parts and parts.FINGERPRINT not in model.parts
    if not lacks_fingerprint or not graph.digest(parts.FINGERPRINT):
        return False
    contents = Contents.of(model)
    return graph.part(parts.FINGERPRINTED) != contents.content_digest(contents.message(SAVED_MODEL))
