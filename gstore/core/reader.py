"""The interface for reading a graph. A committed revision, a file and an open mutation all implement it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from gstore.core import parts
from gstore.core.blobs import Segment
from gstore.core.errors import NotFoundError, not_found
from gstore.core.renaming import Renaming
from gstore.core.rows import Edge, IncidentEdges, NodeRow, Reference
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from gstore.core.arrays import Ints
    from gstore.core.columns import Columns
    from gstore.core.delta import PartWrites

T = TypeVar("T")
DecodedParts = dict[tuple[str | None, object], Any]  # by a part's digest and the function that decoded it


class BodyReader(ABC):
    """Reads the nodes and edges of one body: the main graph or a function. Results come in no fixed order.

    Only `columns`, `count` and a search by op read the whole body. The other methods cost as much as they return.
    """

    name: str

    @abstractmethod
    def named(self, names: Collection[str]) -> list[NodeRow]:
        """Return the nodes with these names. Absent names are skipped."""

    @abstractmethod
    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        """Return the nodes with these ids. Absent ids are skipped."""

    @abstractmethod
    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        """Return the nodes whose name starts with `prefix` and whose op is among `ops`. `limit` is only a hint."""

    @abstractmethod
    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        """Return the control inputs, or else the regular inputs, of the nodes with these ids."""

    @abstractmethod
    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """Return the control edges, or else the regular edges, that read these names, each with its consumer's name."""

    @abstractmethod
    def between(self, src: str, dst: int) -> list[Edge]:
        """Return the edges of both kinds from the node named `src` to the node with the id `dst`."""

    @abstractmethod
    def references(self, names: Collection[str]) -> list[Reference]:
        """Return the references that colocations and parts make to these names."""

    @abstractmethod
    def count(self) -> int:
        """Return the number of nodes, including stand-ins."""

    @abstractmethod
    def next_id(self) -> int:
        """Return an id above every id in use. It is also a cheap upper bound on the number of nodes."""

    @abstractmethod
    def next_control_position(self, node: int) -> int:
        """Return a position after all the control inputs of the node with this id."""

    @abstractmethod
    def columns(self) -> Columns:
        """Return the whole body as columns."""

    def incident_edges(self, node: NodeRow) -> IncidentEdges | None:
        """Return all of a node's edges if one cheap read gives them, or else None, as for a node with many."""
        return None

    def op_counts(self, ops: Collection[str]) -> dict[str, int]:
        """Return how many nodes have each of these ops. An op that no node has may be left out."""
        found = self.columns().ops.counts()
        return {op: found[op] for op in ops}

    def may_have_ops(self, ops: Collection[str]) -> bool:
        """Return False if no node has any of these ops. True may be wrong, so that the answer is cheap."""
        return any(self.op_counts(ops).values())

    def node(self, name: str) -> NodeRow | None:
        """Return the node with this name, or None."""
        rows = self.named((name,))
        return rows[0] if rows else None

    def row(self, node: int) -> NodeRow | None:
        """Return the node with this id, or None."""
        rows = self.numbered((node,))
        return rows[0] if rows else None

    def require(self, names: Iterable[str]) -> list[NodeRow]:
        """Return the nodes with these names, in order and without repeats. Raises NotFoundError for absent names."""
        wanted = list(dict.fromkeys(names))
        found = {row.name: row for row in self.named(wanted)}
        if absent := [name for name in wanted if name not in found]:
            hints = self.similar_names(absent[0]) if isinstance(absent[0], str) else []
            faults = (not_found("node", name, hints if name is absent[0] else ()).faults[0] for name in absent)
            raise NotFoundError(*(replace(fault, function=self.name) for fault in faults))
        return [found[name] for name in wanted]

    def inputs(self, ids: Collection[int]) -> list[Edge]:
        """Return the regular and control inputs of the nodes with these ids, ordered as NodeDefs list them."""
        return sorted(self.fanins(ids, False) + self.fanins(ids, True), key=lambda edge: edge.key)

    def inputs_by_node(self, ids: Collection[int]) -> dict[int, list[Edge]]:
        """Return each node's regular and control inputs, in order, by id. Every id gets an entry."""
        found: dict[int, list[Edge]] = {node: [] for node in ids}
        for edge in self.inputs(found):
            found[edge.dst].append(edge)
        return found

    def consumers(self, names: Collection[str]) -> list[tuple[Edge, str]]:
        """Return the regular and control edges that read these names, each with its consumer's name."""
        return self.fanouts(names, False) + self.fanouts(names, True)

    def similar_names(self, name: str) -> list[str]:
        """Return a few names to suggest in place of `name`, without reading the whole body."""
        prefixes = {name[:-1], name[:-3], name[: name.rfind("/") + 1], ""}
        return sorted({row.name for prefix in prefixes for row in self.search(prefix, limit=50)})


class GraphReader(ABC):
    """Reads one state of a graph: its bodies, its parts, and the blobs that they refer to."""

    def __init__(self, decoded_parts: DecodedParts | None = None) -> None:
        """Make a reader. It may share `decoded_parts` with other readers, since that is keyed by content."""
        self.decoded_parts: DecodedParts = {} if decoded_parts is None else decoded_parts
        self._derived: dict[tuple[str, object], Any] = {}
        # These count the changes so far. Only an open mutation has any.
        self.node_changes = 0
        self.part_changes = 0

    @property
    def generation(self) -> int:
        """A counter that grows with every change, so that a cache can tell when it is stale."""
        return self.node_changes + self.part_changes

    @abstractmethod
    def body(self, name: str) -> BodyReader:
        """Return the reader of a function's body, or of the main graph for MAIN."""

    @abstractmethod
    def parts(self) -> Mapping[str, str]:
        """Return the digest of each part, by key."""

    @abstractmethod
    def chunks(self, digest: str) -> Iterator[bytes]:
        """Yield a blob's bytes, a chunk at a time."""

    @abstractmethod
    def size(self, digest: str) -> int:
        """Return a blob's size in bytes."""

    @abstractmethod
    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        """Yield a blob's bytes between two offsets that lie within it, a chunk at a time."""

    def segments(self, digest: str) -> list[Segment]:
        """Return the segments that a blob is stored as, in order. Most blobs are stored whole, and have none."""
        return []

    def require_values(self) -> None:  # noqa: B027
        """Raise NotFoundError if this is a revision that has expired, and so lacks the values of its tensors."""

    def digest(self, key: str) -> str | None:
        """Return the digest of the part with this key, or None if there is no such part."""
        return self.parts().get(key)

    def blob(self, digest: str) -> bytes:
        """Return all the bytes of a blob."""
        return b"".join(self.chunks(digest))

    def part(self, key: str) -> bytes | None:
        """Return the bytes of the part with this key, or None if there is no such part."""
        digest = self.digest(key)
        return None if digest is None else self.blob(digest)

    def decoded(self, key: str, decode: Callable[[bytes], T]) -> T:
        """Return `decode` of a part's bytes, or of empty bytes if it is absent. The result is cached and shared."""
        digest = self.digest(key)
        if (digest, decode) not in self.decoded_parts:
            self.decoded_parts[digest, decode] = decode(b"" if digest is None else self.blob(digest))
        result: T = self.decoded_parts[digest, decode]
        return result

    def derived(self, digest: str, derive: Callable[[GraphReader, str], T]) -> T:
        """Return `derive(self, digest)`, cached and shared. Unlike `decoded`, this need not read the whole blob."""
        if (digest, derive) not in self._derived:
            self._derived[digest, derive] = derive(self, digest)
        result: T = self._derived[digest, derive]
        return result

    def keys_under(self, prefix: str) -> list[str]:
        """Return the part keys that start with `prefix`, sorted and with the prefix removed."""
        return sorted([key.removeprefix(prefix) for key in self.parts() if key.startswith(prefix)])

    def functions(self) -> list[str]:
        """Return the names of the graph's functions, sorted."""
        return self.keys_under(parts.FUNCTION)

    def storage_names(self) -> Renaming:
        """Return the map from each function's storage name, which its rows keep for good, to its current name."""
        return self.decoded(parts.STORAGE_NAMES, Renaming.decode)

    def order(self, body: str) -> Ints | None:
        """Return a body's stored order as node ids, or None if its nodes are in the order of their ids."""
        data = self.part(parts.ORDER + body)
        return None if data is None else np.frombuffer(data, "<i4")

    def order_digest(self, body: str) -> str | None:
        """Return the digest of a body's stored order, or None if it has none."""
        return self.digest(parts.ORDER + body)


def with_storage_names(storage_names: Renaming) -> PartWrites:
    """Return the part writes that record the functions' storage names."""
    return {parts.STORAGE_NAMES: storage_names.encode() if storage_names else None}


def renaming_between(start: GraphReader, end: GraphReader) -> Renaming:
    """Return the renaming that takes the functions' names in one state of a graph to those in another."""
    return start.storage_names().inverted().then(end.storage_names())


def with_order(body: str, ids: Ints) -> PartWrites:
    """Return the part writes that record the order of a body's nodes. The order of their ids needs no part."""
    is_by_id = bool(np.all(ids[1:] > ids[:-1]))
    return {parts.ORDER + body: None if is_by_id else ids.astype("<i4").tobytes()}
