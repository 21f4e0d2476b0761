"""What is wrong between a model and its checkpoint. A finding's `subject` is a checkpoint key, or a file's name."""

from collections.abc import Iterator

from gstore.core.errors import Advice, Fault, FormatError
from gstore.core.reporting import warning
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY, Checkpoint
from gstore.tf.state import State
from gstore.tf.variables import saver
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.values import fits

_BUNDLE_VERSION = 2  # of a saver. The older ones write files that gstore does not read.


def variable_findings(state: State, *, read_values: bool) -> list[Fault]:
    """Return the findings about a model's checkpoint.

    Without `read_values` this reads the checkpoint's index and its list of objects, and no other tensor.
    """
    checkpoint = state.checkpoint
    if not checkpoint.is_present:
        return list(absent_checkpoint(state))
    found = checkpoint.problems()
    has_no_index = bool(found) and not checkpoint
    if has_no_index:
        return found
    if saver.restore_op(state.reader) or state.meta_graph.has_object_graph:
        found += _restore_findings(state)
    found += _optimizer_slots(state)
    if read_values:
        found += checkpoint.damaged_tensors()
        for variable in state.variables.values():
            found += _unequal_copies(checkpoint, variable)
    return found


def absent_checkpoint(state: State) -> Iterator[Fault]:
    """Yield a finding if a model that has no checkpoint needs one. Only a SavedModel has to bring its own."""
    if not state.meta_graph.is_saved_model:
        return
    restores_a_bundle = state.meta_graph.saver.version == _BUNDLE_VERSION and saver.required_keys(state.reader)
    if restores_a_bundle:
        problem = "the model restores its variables from 'variables/variables.index', and has no such checkpoint"
        yield Fault("missing_checkpoint", problem, advice=Advice("load its whole folder, with variables/ in it"))


def _restore_findings(state: State) -> Iterator[Fault]:
    """Yield a finding for each key that a loader reads, and that the checkpoint lacks or holds in another form."""
    checkpoint = state.checkpoint
    for variable in state.variables.values():
        for key in variable.keys:
            yield from _key_findings(checkpoint, variable, key)
    needed = saver.required_keys(state.reader)
    if state.meta_graph.has_object_graph:
        needed.append(OBJECT_GRAPH_KEY)
    for key in dict.fromkeys(needed):
        if key not in checkpoint and state.variables.of_key(key) is None:
            yield Fault("missing_variable", f"the checkpoint lacks the key {key!r}, which a loader reads", subject=key)


def _key_findings(checkpoint: Checkpoint, variable: ModelVariable, key: str) -> Iterator[Fault]:
    """Yield a finding if the checkpoint lacks one key of a variable, or has another type or shape under it."""
    claims = [claim for claim in variable.claims if claim.key == key]
    if key not in checkpoint:
        problem = f"the checkpoint lacks the variable {variable.name!r}, whose key is {key!r}"
        yield Fault("missing_variable", problem, tuple(claim.node for claim in claims if claim.node), subject=key)
        return
    stored = checkpoint[key]
    mismatched = [claim for claim in claims if claim.dtype != stored.dtype or not fits(stored.shape, claim.shape)]
    if mismatched:
        problem = (
            f"the variable {variable.name!r} is {mismatched[0].dtype}{mismatched[0].shape} in the graph,"
            f" and {stored.dtype}{stored.shape} in the checkpoint"
        )
        yield Fault("variable_mismatch", problem, tuple(claim.node for claim in mismatched if claim.node), subject=key)


def _optimizer_slots(state: State) -> Iterator[Fault]:
    """Yield a warning if the object graph has an optimizer's slot variables, which only Keras 2 can rebuild."""
    if any(saved.slot_variables for saved in state.meta_graph.object_graph.nodes):
        problem = "the model holds a Keras 2 optimizer's slots, on which tf.saved_model.load fails without Keras 2"
        advice = Advice("prune([]) drops them, or install tf_keras", "`gstore prune` drops them, or install tf_keras")
        yield warning("optimizer_slots", problem, advice=advice)


def _unequal_copies(checkpoint: Checkpoint, variable: ModelVariable) -> Iterator[Fault]:
    """Yield a warning if a variable is stored under several keys with different values."""
    copies = [key for key in variable.keys if key in checkpoint]
    try:
        differ = len(copies) > 1 and len(set(map(checkpoint.digest, copies))) > 1
    except FormatError:  # a damaged tensor is a finding of its own
        return
    if differ:
        problem = f"the copies of the variable {variable.name!r} differ, and each of TensorFlow's loaders reads another"
        advice = Advice("set_variable() writes both", "`gstore set --var` writes both")
        yield warning("unequal_copies", problem, *variable.nodes, advice=advice, subject=copies[0])
