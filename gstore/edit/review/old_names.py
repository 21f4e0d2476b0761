"""Finding the places where a node's old name may live on after a commit."""

import re
from collections.abc import Iterator

from gstore.core.delta import BodyDelta, Delta
from gstore.core.errors import Advice, Fault, listed
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.edit.result_edits import renamed_nodes
from gstore.tf.ops import families
from gstore.tf.state import State

_NAME_BYTE = re.compile(rb"[A-Za-z0-9_./>-]")
_LONGEST_PORT = len(":999")


def old_name_faults(state: State, delta: Delta) -> Iterator[Fault]:
    """Yield faults for the places where an old name may live on, which an edit cannot update.

    Only renaming a variable that is restored by its name is an error.
    """
    changes = delta.bodies[MAIN]
    variables = [row.name for row in renamed_nodes(changes).values() if row.op in families.VARIABLE]
    if variables and _is_restored_by_name(state):
        problem = f"the graph has no saver, so a loader looks for {listed(variables, 3)} by name in the checkpoint"
        advice = Advice("keep the old names, or freeze the model first")
        yield Fault("checkpoint_keys", f"{problem}, which has the old names", tuple(variables), advice=advice)
    elif variables:
        problem = "keep their old checkpoint keys; a saver in the graph still restores them, but a new Saver will not"
        yield warning("checkpoint_keys", f"the renamed variables {listed(variables, 3)} {problem}", *variables)
    yield from _opaque_references(state, changes)


def _is_restored_by_name(state: State) -> bool:
    """Return whether a graph has a checkpoint, but neither a saver nor an object graph to restore it."""
    has_saver = bool(state.meta_graph.saver.restore_op_name)
    return state.checkpoint.is_present and not has_saver and not state.meta_graph.has_object_graph


def _opaque_references(state: State, changes: BodyDelta) -> Iterator[Fault]:
    """Yield a warning for each collection of unknown form that may hold a name which has gone."""
    lost = changes.lost_names()
    if not lost:
        return
    for key in state.collections:
        opaque = b"\0".join(record.data for record in state.collections.records(key) if record.message is None)
        if not opaque:
            continue
        names = sorted(name for name in lost if _may_name(opaque, name.encode()))
        if names:
            problem = f"collection {key!r} holds bytes of unknown form, which may name {listed(names, 3)}"
            yield warning("opaque_reference", problem, *names)


def _may_name(data: bytes, name: bytes) -> bool:
    """Return whether a whole name occurs in some bytes: apart from other names, or behind a protobuf length."""
    start = data.find(name)
    while start >= 0:
        before = data[max(start - 1, 0) : start]
        after = data[start + len(name) : start + len(name) + 1]
        stands_apart = not _NAME_BYTE.match(before) and not _NAME_BYTE.match(after)
        longest = len(name) + _LONGEST_PORT if after == b":" else len(name)
        follows_its_length = bool(before) and len(name) <= ord(before) <= longest
        if stands_apart or follows_its_length:
            return True
        start = data.find(name, start + 1)
    return False
