"""Reading a graph that is held in memory as columns, such as a file that is not in any store."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np

from gstore.core.arrays import Ints, ints, pick
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.reader import BodyReader, GraphReader
from gstore.core.rows import Edge, NodeRow, Reference

NO_COLUMNS = Columns.of([], [])


class GraphInMemory(GraphReader):
    """A GraphReader over columns and blobs that are in no store."""

    def __init__(
        self,
        bodies: Mapping[str, Columns],
        parts: Mapping[str, str],
        blobs: Blobs,
        references: Callable[[str], Iterable[Reference]] = lambda body: (),
    ) -> None:
        """Wrap a graph. `parts` gives digests by key, and `references` lists the references to one body's names."""
        super().__init__()
        self._bodies = bodies
        self._parts = parts
        self._blobs = blobs
        self._references = references
        self._readers: dict[str, BodyReader] = {}

    def body(self, name: str) -> BodyReader:
        """Return the reader of one body. An unknown name gives an empty body."""
        if name not in self._readers:
            self._readers[name] = BodyInMemory(name, self._bodies.get(name, NO_COLUMNS), self._references)
        return self._readers[name]

    def parts(self) -> Mapping[str, str]:
        return self._parts

    def chunks(self, digest: str) -> Iterator[bytes]:
        return self._blobs.stream(digest)

    def size(self, digest: str) -> int:
        return self._blobs.size(digest)

    def span(self, digest: str, start: int, stop: int) -> Iterator[bytes]:
        return self._blobs.span(digest, start, stop)


class BodyInMemory(BodyReader):
    """A BodyReader over one body's columns. Its indexes are built on first use."""

    def __init__(self, name: str, columns: Columns, references: Callable[[str], Iterable[Reference]]) -> None:
        self.name = name
        self._columns = columns
        self._list_references = references

    @cached_property
    def _by_name(self) -> dict[str, int]:
        """The position of each node, by name."""
        return {name: at for at, name in enumerate(self._columns.names)}

    @cached_property
    def _by_id(self) -> dict[int, int]:
        """The position of each node, by id."""
        return {number: at for at, number in enumerate(self._columns.ids.tolist())}

    @cached_property
    def _references(self) -> dict[str, list[Reference]]:
        """The references to this body's nodes, by the name that they hold."""
        by_name = defaultdict(list)
        for reference in self._list_references(self.name):
            by_name[reference.name].append(reference)
        return by_name

    def _positions_of_names(self, names: Collection[str]) -> Ints:
        """Return the positions of the nodes with these names, without repeats. Absent names are skipped."""
        return ints(self._by_name[name] for name in dict.fromkeys(names) if name in self._by_name)

    def _positions_of_ids(self, ids: Collection[int]) -> Ints:
        """Return the positions of the nodes with these ids, without repeats. Absent ids are skipped."""
        return ints(self._by_id[number] for number in dict.fromkeys(ids) if number in self._by_id)

    def _of_kind(self, edges: Ints, control: bool) -> Ints:
        """Filter edge positions down to the control edges, or else to the regular edges."""
        wanted: Ints = edges[self._columns.edges.take(edges).is_control == control]
        return wanted

    def named(self, names: Collection[str]) -> list[NodeRow]:
        return self._columns.rows(self._positions_of_names(names))

    def numbered(self, ids: Collection[int]) -> list[NodeRow]:
        return self._columns.rows(self._positions_of_ids(ids))

    def search(self, prefix: str, ops: Collection[str] | None = None, limit: int | None = None) -> list[NodeRow]:
        """Return the first `limit` nodes whose name starts with `prefix` and whose op is among `ops`."""
        columns = self._columns
        wanted = np.ones(len(columns), bool) if ops is None else columns.is_op(ops)
        if prefix:
            wanted = wanted & np.fromiter((name.startswith(prefix) for name in columns.names), bool, len(columns))
        return columns.rows(np.flatnonzero(wanted)[:limit])

    def fanins(self, ids: Collection[int], control: bool) -> list[Edge]:
        """Return the control inputs, or else the regular inputs, of the nodes with these ids."""
        edges = self._columns.edges_into(self._positions_of_ids(ids))
        return self._columns.edge_rows(self._of_kind(edges, control))

    def fanouts(self, names: Collection[str], control: bool) -> list[tuple[Edge, str]]:
        """Return the control edges, or else the regular edges, that read these names, each with its consumer's name."""
        columns = self._columns
        edges = self._of_kind(columns.edges_out_of(self._positions_of_names(names)), control)
        consumers = pick(columns.names, columns.edges.dst[edges])
        return list(zip(columns.edge_rows(edges), consumers, strict=True))

    def between(self, src: str, dst: int) -> list[Edge]:
        return [edge for edge in self.inputs([dst]) if edge.src == src]

    def references(self, names: Collection[str]) -> list[Reference]:
        return [reference for name in set(names) for reference in self._references.get(name, ())]

    def similar_names(self, name: str) -> list[str]:
        """Return names to suggest in place of `name`, including those that are `name` inside a scope."""
        return super().similar_names(name) + [each for each in self._columns.names if each.endswith(f"/{name}")]

    def count(self) -> int:
        return len(self._columns)

    def next_id(self) -> int:
        return int(self._columns.ids.max(initial=-1)) + 1

    def next_control_position(self, node: int) -> int:
        return max((edge.pos + 1 for edge in self.fanins([node], control=True)), default=0)

    def columns(self) -> Columns:
        return self._columns
