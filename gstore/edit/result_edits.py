"""Noting the edits that may change what a model computes, unlike a new name, a device or an annotation."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from gstore import proto
from gstore.core import attr_sets
from gstore.core.delta import BodyDelta, Delta
from gstore.core.inputs import Input
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, NodeRow
from gstore.tf import signatures
from gstore.tf.parts import Part, PartKind


class ResultEdits:
    """What a mutation's edits have changed in one place only, so that a loader which reads another may miss it.

    `nodes` has node ids by body. `signatures` has the keys of the signatures that were pointed at other tensors.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, set[int]] = defaultdict(set)
        self.signatures: set[str] = set()

    @classmethod
    def of(cls, delta: Delta, reader: GraphReader) -> "ResultEdits":
        """Return the edits in one delta."""
        edits = cls()
        edits.add(delta, reader)
        return edits

    def without(self, functions: Container[str]) -> "ResultEdits":
        """Return a copy that lacks the edits to these functions."""
        edits = ResultEdits()
        edits.nodes.update({body: set(ids) for body, ids in self.nodes.items() if body not in functions})
        edits.signatures.update(self.signatures)
        return edits

    def add(self, delta: Delta, reader: GraphReader) -> None:
        """Note the edits in a delta. `reader` has the blobs of its parts."""
        for body, changes in delta.bodies.items():
            self.nodes[body] |= altered_nodes(changes)
        for key, (old_digest, new_digest) in delta.parts.items():
            part = Part.of(key)
            if part.kind is PartKind.SIGNATURE and old_digest and new_digest:
                old, new = (proto.MetaGraphDef.FromString(reader.blob(each)) for each in (old_digest, new_digest))
                renamed = renamed_nodes(delta.bodies.get(MAIN, BodyDelta()))
                expected = [_after_renames(read, renamed) for read in endpoints(old.signature_def[part.name])]
                if expected != list(endpoints(new.signature_def[part.name])):
                    self.signatures.add(part.name)


def altered_nodes(changes: BodyDelta) -> set[int]:
    """Return the ids of the nodes that get another op, attribute or input, or that take the place of another.

    A new node counts only through the nodes that come to read it, unless it is a function's argument or result.
    """
    old_names = {row.name for row in changes.nodes.closed()}
    found = set()
    added = set()
    for node, (old, new) in changes.nodes.items():
        if old and new:
            if not same_operation(old, new):
                found.add(node)
        elif new and (new.stand_in or new.name in old_names):
            found.add(node)
        elif new:
            added.add(node)

    renamed = renamed_nodes(changes)
    for (node, _, _), (before, after) in changes.edges.items():
        expected = before and _after_renames(before.input, renamed)
        if node not in added and expected != (after and after.input):
            found.add(node)
    return found


def same_operation(old: NodeRow, new: NodeRow) -> bool:
    """Return whether two nodes have the same op, and the same attributes apart from the internal ones."""
    return old.op == new.op and attrs_that_compute(old) == attrs_that_compute(new)


def attrs_that_compute(row: NodeRow) -> dict[str, attr_sets.Stored]:
    """Return a node's attributes, without the internal ones, such as its colocations and its shape annotation."""
    return {key: value for key, value in attr_sets.values_of(row.attrs).items() if not key.startswith("_")}


def renamed_nodes(changes: BodyDelta) -> dict[str, NodeRow]:
    """Return the new rows of the renamed nodes, by their old names."""
    return {old.name: new for old, new in changes.nodes.values() if old and new and old.name != new.name}


def endpoints(signature: proto.SignatureDef) -> Iterator[Input]:
    """Yield the tensors of a signature's inputs and then of its outputs, in the order of their keys."""
    for infos in (signature.inputs, signature.outputs):
        for key in sorted(infos):
            yield from signatures.tensors_of(infos[key])


def _after_renames(read: Input, renamed: Mapping[str, NodeRow]) -> Input:
    """Return an input with the new name of its source."""
    return read._replace(src=renamed[read.src].name) if read.src in renamed else read
