"""Ruling out that a change mixes the frames of while loops, without reading the whole body.

The answers hold for a body whose frames did not contradict each other before.
"""

from collections.abc import Iterable

from gstore.analysis.checks.incremental.body_change import BodyChange, Budget, OverBudget
from gstore.core import attr_sets
from gstore.core.reader import BodyReader
from gstore.core.rows import NodeRow
from gstore.tf.ops import families

ROOT = b""  # the name of the frame outside all loops
_FRAME_OPS = families.ENTER | families.EXIT | families.LOOP_COND


def may_mix_frames(change: BodyChange) -> bool:
    """Return False if every old node is sure to stay in its frame, and each added node's inputs are in one frame."""
    renamed = [pair for pair in change.relabelled if pair.old.name != pair.new.name]
    ops = {row.op for pair in change.altered.values() for row in pair}
    ops.update(row.op for row in change.added.values())
    ops.update(row.op for _, row in renamed if row.op in families.LOOP_COND)  # TensorFlow excuses some by name
    if not ops.isdisjoint(_FRAME_OPS):
        return True
    rewired = change.rewired(with_controls=True)
    joining = [node for node in change.added if len({edge.src for edge in change.new_inputs.get(node, ())}) > 1]
    if not (rewired or joining) or not change.before.may_have_ops(families.ENTER):
        return False
    frames = NearbyFrames(change.before, Budget(change.before))
    try:
        return any(len(_arriving_frames(change, frames, node)) != 1 for node in (*rewired, *joining))
    except OverBudget:
        return True


def _arriving_frames(change: BodyChange, frames: "NearbyFrames", node: int) -> set[bytes | None]:
    """Return the frames that a node's new inputs bring, together with the frame that reached it before."""
    found: set[bytes | None] = set()
    if node not in change.added:
        [row] = change.before.numbered([node])
        found.add(frames.arriving_at(row))
        if node not in change.new_inputs and not change.after.inputs([node]):
            found.add(ROOT)
    for edge in change.new_inputs.get(node, ()):
        found.add(_passed_on(change, frames, edge.src))
    return found if None not in found else set()


def _passed_on(change: BodyChange, frames: "NearbyFrames", name: str) -> bytes | None:
    """Return the frame that a node passes on after the change. An added node passes on that of its first input."""
    while True:
        frames.budget.spend(1)
        [row] = change.after.named([name])
        if row.id not in change.added:
            return frames.passed_on_by(change.before.numbered([row.id])[0])
        if row.id not in change.new_inputs:
            return ROOT
        name = change.new_inputs[row.id][0].src


class NearbyFrames:
    """Finds a node's frame from the nearest Enter, or the nearest node without inputs, that lies upstream of it."""

    def __init__(self, body: BodyReader, budget: Budget) -> None:
        self._body = body
        self.budget = budget

    def arriving_at(self, row: NodeRow) -> bytes | None:
        """Return the name of the frame that a node's inputs are in, or None if nothing leads to it."""
        sources = self._body.named({edge.src for edge in self._body.inputs([row.id])[:1]})
        return self._search(sources) if sources else ROOT

    def passed_on_by(self, row: NodeRow) -> bytes | None:
        """Return the name of the frame that a node's consumers are in, or None if nothing leads to it."""
        return self._search([row])

    def _search(self, starts: Iterable[NodeRow]) -> bytes | None:
        """Search upstream, breadth first. A node's depth counts the loops that the search has entered by an Exit."""
        level = dict.fromkeys(starts, 0)
        seen = {row.id for row in level}
        while level:
            self.budget.spend(len(level))
            inputs = self._body.inputs_by_node([row.id for row in level])
            depths: dict[str, int] = {}
            for row, depth in level.items():
                is_enter = row.op in families.ENTER
                if is_enter and depth == 0:
                    return attr_sets.peek_at(row.attrs, "frame_name").s
                if not inputs[row.id]:
                    return ROOT
                depth += (row.op in families.EXIT) - is_enter
                depths |= {edge.src: depth for edge in inputs[row.id]}
            level = {row: depths[row.name] for row in self._body.named(depths) if row.id not in seen}
            seen.update(row.id for row in level)
        return None
