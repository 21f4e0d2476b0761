"""Checking one of many added nodes that are alike, in place of them all."""

from collections.abc import Collection, Hashable

from gstore import analysis
from gstore.analysis.checks.incremental.body_change import BodyChange
from gstore.core.rows import MAIN
from gstore.tf.ops import rules

_MOST_KEPT = 1000


def suspect_additions(change: BodyChange, sound: set[Hashable]) -> set[int]:
    """Return the ids of the added nodes that may have a finding about their own fields or regular inputs.

    Apart from its name, those depend only on a node's features. `sound` has the features that are known to give none,
    and is extended.
    """
    features = _features(change)
    samples = {each: node for node, each in features.items() if each not in sound}
    if samples and any(analysis.checks.graph.findings_at(change.new_state, MAIN, samples.values(), with_controls=())):
        return set(change.added)
    remember(sound, samples)
    return {node for node, row in change.added.items() if not rules.is_good_name(row.name)}


def remember(sound: set[Hashable], features: Collection[Hashable]) -> None:
    """Add to the features that are known to give no finding, unless they would be too many to keep."""
    if len(sound) + len(features) <= _MOST_KEPT:
        sound.update(features)


def _features(change: BodyChange) -> dict[int, Hashable]:
    """Return, by id, each added node's fields other than its name, with the same fields of the nodes that it reads."""
    inputs = change.new_inputs
    sources = {row.name: row for row in change.added.values()}
    others = {edge.src for node in change.added for edge in inputs.get(node, ()) if edge.src not in sources}
    sources |= {row.name: row for row in change.after.named(others)}
    found: dict[int, Hashable] = {}
    for node, row in change.added.items():
        fields: list[object] = [row.op, row.device, row.attrs, row.stand_in]
        for edge in inputs.get(node, ()):
            source = sources[edge.src]
            fields += edge.pos, edge.output_index, edge.suffix, source.op, source.attrs, source.stand_in
        found[node] = tuple(fields)
    return found
