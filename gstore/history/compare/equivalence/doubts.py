"""Telling from the stored differences alone that they are noise, which spares reading the whole of a large graph."""

from collections.abc import Iterator

from gstore.core.node_table import Content
from gstore.core.rows import MAIN
from gstore.history.compare.diff import Change
from gstore.history.compare.differences import Differences
from gstore.history.compare.equivalence.attributes import SHARED_NAME, Attributes, of_node
from gstore.history.compare.pairs import ContentPair, NodePairs
from gstore.history.compare.parts import part_change
from gstore.tf.checkpoint import layout
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State


def doubts(old: State, new: State, found: Differences) -> Iterator[Change]:
    """Yield a change for each difference that may not be noise. Without any, the states compute the same.

    This holds only if the significant diff lists nothing, so that the nodes, their ops and their edges all correspond.
    """
    for pairs in found.nodes.values():
        place = f" of function {pairs.new.body!r}" if pairs.new.body else ""
        for node, aspect in _doubtful_nodes(old, new, pairs):
            yield Change(f"node {pairs.new.names[node]!r}{place}", None, None, f"differs in {aspect}")
    yield from (part_change(old, new, part) for part in found.parts if not _is_covered(old, new, part))


def _doubtful_nodes(old: State, new: State, pairs: NodePairs) -> Iterator[tuple[int, str]]:
    """Yield the position of each pair that differs in more than noise, with words for what differs."""
    aspects = {pair: _differing_attribute(old, new, pair) for pair in pairs.contents.values}
    for node in pairs.contents.where(aspects.get).nonzero()[0].tolist():
        yield node, aspects[pairs.contents[node]]

    # An input that did not change reads another node if its name has passed from one node to another.
    old_names, new_names = pairs.old.names[pairs.is_renamed].tolist(), pairs.new.names[pairs.is_renamed].tolist()
    in_both = old.body(pairs.old.body).named(new_names) + new.body(pairs.new.body).named(old_names)
    passed_on = {row.name for row in in_both}
    names_a_resource = pairs.contents.where(lambda pair: pair.new and _may_name_a_resource(new, pair.new))
    for node in pairs.is_renamed.nonzero()[0].tolist():
        if names_a_resource[node] or pairs.old.names[node] in passed_on or pairs.new.names[node] in passed_on:
            yield node, "its name"

    if pairs.new.body != MAIN:  # there, `x:output` is a whole list, and `x:output:0` its first tensor
        old_inputs, new_inputs = (table.inputs.take(~table.inputs.is_control) for table in (pairs.old, pairs.new))
        for node in new_inputs.node[old_inputs.suffix != new_inputs.suffix].tolist():
            yield node, "the port of an input"


def _differing_attribute(old: State, new: State, pair: ContentPair) -> str:
    """Return words for the first attribute that differs by more than noise, or "" if none does."""
    assert pair.old and pair.new
    before, after = of_node(old, pair.old.op, pair.old.attrs), of_node(new, pair.new.op, pair.new.attrs)
    was, now = _by_words(before), _by_words(after)
    return next((words for words in was | now if was.get(words) != now.get(words)), "")


def _by_words(attributes: Attributes) -> dict[str, object]:
    """Return all that counts in a node's attributes, by the words for a message."""
    names = {f"attr {key}": name for key, name in attributes.names.items()}
    return {**attributes.facts, **attributes.annotations, **attributes.functions, **names}


def _may_name_a_resource(state: State, content: Content) -> bool:
    """Return whether a node's own name may be that of a resource, or the key of its values in a checkpoint."""
    has_empty_shared_name = f"attr {SHARED_NAME}" in of_node(state, content.op, content.attrs).facts
    return has_empty_shared_name or content.op in families.VARIABLE


def _is_covered(old: State, new: State, part: Part) -> bool:
    """Return whether a part is noise, or would be listed in the significant diff if its change counted."""
    if part.kind is PartKind.SIGNATURE:
        return part.name in old.signatures.served and part.name in new.signatures.served
    return part.kind is PartKind.DEBUG_INFO or (part.kind is PartKind.FILE and not layout.is_of_checkpoint(part.key))
