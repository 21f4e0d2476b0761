"""What it takes to read a graph. A committed revision and an open mutation both offer this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from gstore.core import parts
from gstore.core.blobs import Segment
from gstore.core.delta import PartWrites
from gstore.core.errors import NotFoundError, not_found
from gstore.core.renaming import Renaming
from gstore.core.rows import Around, Edge, NodeRow, Reference
from gstore.core.system.lazy import np

if TYPE_CHECKING:
    from gstore.core.arrays import Ints
    from gstore.core.columns import Columns

T = TypeVar("T")


class BodyReader(ABC):
    """One body. Answers come in no fixed order.

    Only `columns`, `count` and a search by op read the whole body. The others cost as much as they return.
    """

    name: str

    @abstractmethod
    def named(self, names: Collection[str]) -> list[NodeRow]: ...

    @abstractmethod
    def numbered(self, ids: Collection[int]) -> list[NodeRow]: ...

    @abstractmethod
    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        """The nodes whose name starts with `prefix` and whose op is among `ops`. `limit` is a hint."""

    @abstractmethod
    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]: ...

    @abstractmethod
    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """Each edge with its consumer's name."""

    @abstractmethod
    def between(self, src: str, dst: int) -> list[Edge]: ...

    @abstractmethod
    def references(self, names: Collection[str]) -> list[Reference]: ...

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def next_id(self) -> int:
        """An id above every one in use, which is also a cheap bound on the number of nodes."""

    @abstractmethod
    def next_control_position(self, node: int) -> int: ...

    @abstractmethod
    def columns(self) -> Columns: ...

    def around(self, node: NodeRow) -> Around | None:
        """All fanins and fanouts of a node, where getting them at once is cheap. None for a hub."""
        return None

    def op_counts(self, ops: Collection[str]) -> dict[str, int]:
        """How many nodes have each of some ops. One that none has may be left out."""
        found = self.columns().ops.counts()
        return {op: found[op] for op in ops}

    def node(self, name: str) -> NodeRow | None:
        rows = self.named((name,))
        return rows[0] if rows else None

    def require(self, names: Iterable[str]) -> list[NodeRow]:
        """The nodes with these names, in this order. Raises for those that are not there."""
        wanted = list(dict.fromkeys(names))
        found = {row.name: row for row in self.named(wanted)}
        if absent := [name for name in wanted if name not in found]:
            hints = self.similar_names(absent[0]) if isinstance(absent[0], str) else []
            faults = (not_found("node", name, hints if name is absent[0] else ()).faults[0] for name in absent)
            raise NotFoundError(*(replace(fault, function=self.name) for fault in faults))
        return [found[name] for name in wanted]

    def inputs(self, ids: Collection[int]) -> list[Edge]:
        """Edges of both kinds, as NodeDefs list them."""
        return sorted(self.fanins(ids, False) + self.fanins(ids, True), key=lambda edge: edge.key)

    def inputs_by_node(self, ids: Collection[int]) -> dict[int, list[Edge]]:
        """As `inputs`, with an entry for each id."""
        found: dict[int, list[Edge]] = {node: [] for node in ids}
        for edge in self.inputs(found):
            found[edge.dst].append(edge)
        return found

    def consumers(self, names: Collection[str]) -> list[tuple[Edge, str]]:
        return self.fanouts(names, False) + self.fanouts(names, True)

    def similar_names(self, name: str) -> list[str]:
        """A few names to suggest in place of `name`, found without reading the graph."""
        prefixes = {name[:-1], name[:-3], name[: name.rfind("/") + 1], ""}
        return sorted({row.name for prefix in prefixes for row in self.search(prefix, limit=50)})


class GraphReader(ABC):
    """One state of a graph: its bodies and parts."""

    def __init__(self) -> None:
        self._decoded: dict[tuple[str | None, object], Any] = {}
        # These grow with each change, which only an open mutation has.
        self.node_changes = 0
        self.part_changes = 0

    @property
    def generation(self) -> int:
        return self.node_changes + self.part_changes

    @abstractmethod
    def body(self, name: str) -> BodyReader: ...

    @abstractmethod
    def parts(self) -> Mapping[str, str]:
        """The digest of each part, by key."""

    @abstractmethod
    def chunks(self, digest: str) -> Iterator[bytes]: ...

    @abstractmethod
    def size(self, digest: str) -> int: ...

    @abstractmethod
    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        """The bytes of a blob between two offsets that lie within it, a chunk at a time."""

    def segments(self, digest: str) -> list[Segment]:
        """The pieces that a blob is stored as, in order. Most blobs have none."""
        return []

    def digest(self, key: str) -> str | None:
        return self.parts().get(key)

    def blob(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def part(self, key: str) -> bytes | None:
        digest = self.digest(key)
        return None if digest is None else self.blob(digest)

    def decoded(self, key: str, decode: Callable[[bytes], T]) -> T:
        """A part as `decode` reads it, or reads no bytes if it is absent. The result is shared with later callers."""
        digest = self.digest(key)
        if (digest, decode) not in self._decoded:
            self._decoded[digest, decode] = decode(b"" if digest is None else self.blob(digest))
        result: T = self._decoded[digest, decode]
        return result

    def derived(self, digest: str, derive: Callable[[GraphReader, str], T]) -> T:
        """As `decoded`, for what `derive` reads of a blob that may be too large to read whole."""
        if (digest, derive) not in self._decoded:
            self._decoded[digest, derive] = derive(self, digest)
        result: T = self._decoded[digest, derive]
        return result

    def keys_under(self, prefix: str) -> list[str]:
        """The rest of each part's key that starts with `prefix`."""
        return sorted(key.removeprefix(prefix) for key in self.parts() if key.startswith(prefix))

    def functions(self) -> list[str]:
        return self.keys_under(parts.FUNCTION)

    def storage_names(self) -> Renaming:
        """From the name that a function's rows are stored under, which never changes, to the name that it has."""
        return self.decoded(parts.HOMES, Renaming.decode)

    def order(self, body: str) -> Ints | None:
        data = self.part(parts.ORDER + body)
        return None if data is None else np.frombuffer(data, "<i4")

    def order_digest(self, body: str) -> str | None:
        return self.digest(parts.ORDER + body)


def with_storage_names(storage_names: Renaming) -> PartWrites:
    return {parts.HOMES: storage_names.encode() if storage_names else None}


def renaming_between(start: GraphReader, end: GraphReader) -> Renaming:
    """How the functions' names differ between two states of one graph."""
    return start.storage_names().inverted().then(end.storage_names())


def with_order(body: str, ids: Ints) -> PartWrites:
    """Store the order of a body's nodes. That of their ids needs no storing."""
    is_by_id = bool(np.all(ids[1:] > ids[:-1]))
    return {parts.ORDER + body: None if is_by_id else ids.astype("<i4").tobytes()}
