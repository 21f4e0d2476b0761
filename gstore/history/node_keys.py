"""Naming nodes and bodies in a way that no rename changes: by the body's storage name and the node's id."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from gstore.core.delta import Delta
from gstore.core.reader import BodyReader, GraphReader


class NodeKey(NamedTuple):
    """The identity of a node, which is the same in every state of one graph."""

    storage_name: str
    id: int


def body_name(reader: GraphReader, storage_name: str) -> str:
    """Return the name that a body has in one state, given its storage name."""
    return reader.storage_names().new(storage_name)


def body_in(reader: GraphReader, storage_name: str) -> BodyReader:
    """Return the body of one state that is stored under a name."""
    return reader.body(body_name(reader, storage_name))


def nodes_changed_by(delta: Delta, end: GraphReader) -> set[NodeKey]:
    """Return the nodes that a delta changes. `end` is the state that the delta leads to."""
    storage_names = end.storage_names()
    return {
        NodeKey(storage_names.old(body), node) for body, changes in delta.bodies.items() for node in changes.node_ids()
    }


def by_storage_name(keys: Collection[NodeKey]) -> dict[str, list[int]]:
    """Return the sorted ids of the given nodes, grouped by their body's storage name."""
    ids = defaultdict(list)
    for storage_name, node in sorted(keys):
        ids[storage_name].append(node)
    return ids
