"""Reading the nodes that differ between two revisions as columns, at a cost that grows only with their number.

Rows are read as ids, with each column joined into one text. Then each distinct name, label and attribute set is read
once.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import ABSENT, DictionaryColumn, is_increasing, positions_in_sorted
from gstore.core.columns import edge_keys
from gstore.core.errors import StoreError
from gstore.core.inputs import CONTROL
from gstore.core.node_table import NO_INPUTS, Content, Inputs, NodeTable, Objects, objects
from gstore.core.renaming import Renaming
from gstore.core.rows import StandIn
from gstore.core.system.threads import on_both_cores
from gstore.sql import tables as t
from gstore.sql.blobs import interning
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.read import changes, selects
from gstore.sql.read.revision_reader import RevisionReader
from gstore.sql.session import Reads
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table

_OP_FACTOR = len(StandIn)  # an op and a kind of stand-in share one column, since each column has its cost
_TEXTS_PER_STATEMENT = 25_000


class _Nodes(NamedTuple):
    """Nodes as they are stored, sorted by id, with ids in place of their names, labels and attribute sets."""

    ids: NDArray[Any]
    names: NDArray[Any]
    ops_and_stand_ins: NDArray[Any]
    devices: NDArray[Any]
    attrs: NDArray[Any]


class _Edges(NamedTuple):
    """Edges as they are stored, in the order in which NodeDefs list them. `src` is the id of a name."""

    dst: NDArray[Any]
    pos: NDArray[Any]
    src: NDArray[Any]
    output_index: NDArray[Any]
    suffix: Objects


_Stored = TypeVar("_Stored", _Nodes, _Edges)


@dataclass
class _Side:
    """The rows of a body that are live at only one of two revisions, and the unchanged ones that belong with them."""

    nodes: _Nodes
    edges: _Edges

    def add(self, of_edges: bool, texts: Sequence[str]) -> None:
        """Add nodes or edges that come from a statement, with a text for each column."""
        if of_edges:
            *numbers, suffixes = texts
            edges = _joined(self.edges, _Edges._make([*map(_numbers, numbers), objects(json.loads(suffixes))]))
            self.edges = _sorted(edges, edge_keys(edges.dst, edges.output_index == CONTROL, edges.pos))
        else:
            nodes = _joined(self.nodes, _Nodes._make(map(_numbers, texts)))
            self.nodes = _sorted(nodes, nodes.ids)


_NONE = np.zeros(0, np.int32)
_NO_NODES = _Nodes(_NONE, _NONE, _NONE, _NONE, _NONE)
_NO_EDGES = _Edges(_NONE, _NONE, _NONE, _NONE, objects(()))


def _joined_columns(syntax: Syntax, table: Table) -> list[Expression]:
    """Return an aggregate for each column of `_Nodes` or `_Edges`."""
    if table is t.nodes:
        node = table.c
        numbers = [node.id, node.name, node.op * const(_OP_FACTOR) + node.stand_in, node.device, node.attrs]
        return list(map(syntax.joined_numbers, numbers))
    *numbers, suffix = selects.stored_edge_columns(table)
    return [*map(syntax.joined_numbers, numbers), sa.cast(syntax.json_list(sa.cast(suffix, sa.Text)), sa.Text)]


@Statement
def _changed(syntax: Syntax) -> sa.ClauseElement:
    """Select the rows of `bodies` that are live only at the start of a range of revisions, or only at its end.

    Each result has a body, 0 for the start or 1 for the end, 0 for nodes or 1 for edges, and the joined columns.
    """
    arms = []
    for table in (t.nodes, *t.EDGE_TABLES):
        for side, in_range in enumerate((changes.live_only_at_start(table), changes.live_only_at_end(table))):
            of_edges = const(int(table is not t.nodes))
            query = sa.select(table.c.body, const(side), of_edges, *_joined_columns(syntax, table))
            arms.append(query.where(syntax.among(table.c.body, "bodies"), *in_range).group_by(table.c.body))
    return sa.union_all(*arms)


@Statement
def _unchanged(syntax: Syntax, of_edges: bool) -> sa.ClauseElement:
    """Select the joined rows, or inputs, that the nodes in `ids` have at both revisions `after` and `revision`."""
    arms: list[Any] = []
    for table in t.EDGE_TABLES if of_edges else [t.nodes]:
        is_wanted = syntax.among(table.c.dst if of_edges else table.c.id, "ids")
        query = sa.select(*_joined_columns(syntax, table)).where(is_wanted, table.c.since <= sa.bindparam("after"))
        arms += selects.at_revision(table, query, by_key=True).selects
    return sa.union_all(*arms)


@Statement
def _texts(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select a body's names or labels whose ids are in `ids`, as one JSON array in the order of their ids."""
    text = t.TEXT[table]
    wanted = sa.select(table.c[text]).where(selects.in_body(table), syntax.among(table.c.id, "ids"))
    return sa.select(syntax.json_list(wanted.order_by(table.c.id).subquery().c[text]))


def between(start: RevisionReader, end: RevisionReader, renaming: Renaming) -> dict[str, tuple[NodeTable, NodeTable]]:
    """Return the nodes whose rows or inputs differ between two revisions of a graph, as `start` and `end` have them.

    The keys are the bodies' names at `end`, to which `renaming` leads, and the nodes are sorted by id. Either revision
    may be the later. Inputs that are known to be the same may be left out of both tables.
    """
    earlier, later = sorted((start, end), key=lambda reader: reader.revision)
    reader = _Reader(later.reads, earlier.revision, later.revision, may_use_threads=later.session is None)
    names = {body: name for name, body in end.body_ids.items()}
    found = {}
    try:
        for body, (at_start, at_end) in reader.changed_rows(list(names)).items():
            old, new = (at_start, at_end) if start is earlier else (at_end, at_start)
            found[names[body]] = reader.tables(body, old, new, renaming.old(names[body]), names[body])
    except LookupError:
        earlier.check_alive()
        problem = f"the rows of {end.graph.name!r} at revision {start.revision} or {end.revision} do not form a graph"
        raise StoreError.of("damaged", problem, advice=VERIFY) from None
    earlier.check_alive()  # it may be of a history that was lost, or the graph may have been dropped meanwhile
    return found


class _Reader(NamedTuple):
    """A reader of what changed after the revision `after`, and up to `upto`."""

    reads: Reads
    after: int
    upto: int
    may_use_threads: bool  # a transaction has only one connection

    def changed_rows(self, bodies: list[int]) -> Mapping[int, list[_Side]]:
        """Return the rows that are live only at the start and those live only at the end, by body."""
        found: dict[int, list[_Side]] = defaultdict(lambda: [_Side(_NO_NODES, _NO_EDGES) for _ in range(2)])
        rows = self.reads.rows(_changed, bodies=bodies, after=self.after, upto=self.upto)
        for body, side, of_edges, *texts in rows:
            found[body][side].add(of_edges, texts)
        return found

    def tables(self, body: int, old: _Side, new: _Side, old_name: str, new_name: str) -> tuple[NodeTable, NodeTable]:
        """Return a table for each side of a body's changed rows, completed with those rows that did not change."""
        rewired = _NONE
        if len(old.edges.dst) or len(new.edges.dst):
            rewired = _distinct(old.edges.dst, new.edges.dst)
            is_unread = positions_in_sorted(_distinct(old.nodes.ids, new.nodes.ids), rewired) == ABSENT
            self._add_unchanged([old, new], body, rewired[is_unread], of_edges=False)

        # A new device needs no inputs, of which a hub has many. But inputs hold names, so a new name needs them all.
        names_stay = np.array_equal(old.nodes.ids, new.nodes.ids) and np.array_equal(old.nodes.names, new.nodes.names)
        with_inputs = rewired if names_stay else np.intersect1d(old.nodes.ids, new.nodes.ids, assume_unique=True)
        self._add_unchanged([old, new], body, with_inputs, of_edges=True)

        name_ids = _distinct(old.nodes.names, new.nodes.names, old.edges.src, new.edges.src)
        names = _Names(name_ids, objects(self._read_texts(t.names, body, name_ids)))
        old_contents, new_contents = self._contents(body, [old.nodes, new.nodes])
        return _table(old_name, old, names, old_contents), _table(new_name, new, names, new_contents)

    def _add_unchanged(self, sides: list[_Side], body: int, ids: NDArray[Any], of_edges: bool) -> None:
        """Add to both sides the rows, or the inputs, that some nodes have in both revisions."""
        if not len(ids):
            return
        rows = self.reads.rows(_unchanged(of_edges), body=body, ids=ids.tolist(), after=self.after, revision=self.upto)
        for side, texts in product(sides, rows):
            if texts[0] is not None:
                side.add(of_edges, texts)

    def _read_texts(self, table: Table, body: int, ids: NDArray[Any]) -> list[str]:
        """Read the names or labels that have some sorted ids. Raise LookupError if one is missing."""

        def read_page(start: int) -> list[str]:
            """Read the texts of one statement's share of the ids."""
            wanted = ids[start : start + _TEXTS_PER_STATEMENT].tolist()
            [(page,)] = self.reads.rows(_texts(table), body=body, ids=wanted)
            texts: list[str] = json.loads(page or "[]")
            return texts

        size = len(ids) if self.may_use_threads else 0
        pages = on_both_cores(read_page, range(0, len(ids), _TEXTS_PER_STATEMENT), size)
        texts = [text for page in pages for text in page]
        if len(texts) < len(ids):
            raise LookupError("a name or a label is missing")
        return texts

    def _contents(self, body: int, sides: list[_Nodes]) -> list[DictionaryColumn[Content | None]]:
        """Read the content of the nodes on each side. Raise LookupError if a label or an attribute set is missing."""
        stored = [DictionaryColumn.zipped(nodes.ops_and_stand_ins, nodes.devices, nodes.attrs) for nodes in sides]
        distinct = [*stored[0].values, *stored[1].values]
        label_ids = sorted({label for op, device, _ in distinct for label in (op // _OP_FACTOR, device)})
        labels = dict(zip(label_ids, self._read_texts(t.labels, body, np.array(label_ids)), strict=True))
        sets = interning.read_sets(self.reads, list({attrs for _, _, attrs in distinct}))

        def content(op_and_stand_in: int, device: int, attrs: int) -> Content | None:
            """Return the content that some stored ids stand for."""
            op, stand_in = divmod(op_and_stand_in, _OP_FACTOR)
            return Content(labels[op], labels[device], sets[attrs], stand_in)

        return [DictionaryColumn([content(*ids) for ids in column.values], column.codes) for column in stored]


class _Names(NamedTuple):
    """Some names of a body, with their sorted ids."""

    ids: NDArray[Any]
    texts: Objects

    def of(self, ids: NDArray[Any]) -> Objects:
        """Return the names that have some of the ids."""
        return self.texts[self.ids.searchsorted(ids)]


def _table(body: str, side: _Side, names: _Names, contents: DictionaryColumn[Content | None]) -> NodeTable:
    """Return stored nodes and their inputs as a table. Raise LookupError if an input has no consumer."""
    nodes, edges = side.nodes, side.edges
    inputs = NO_INPUTS
    if len(edges.dst):
        consumers = positions_in_sorted(nodes.ids, edges.dst)
        if ABSENT in consumers:
            raise LookupError("an edge has a loose end")
        inputs = Inputs(consumers, edges.pos, names.of(edges.src), edges.output_index, edges.suffix)
    return NodeTable(body, nodes.ids, names.of(nodes.names), contents, inputs)


def _distinct(*columns: NDArray[Any]) -> NDArray[Any]:
    """Return the numbers in some columns, sorted and without repeats."""
    numbers = np.concatenate(columns)
    numbers.sort()
    is_first = np.ones(len(numbers), bool)
    is_first[1:] = numbers[1:] != numbers[:-1]
    return numbers[is_first]


def _numbers(text: str) -> NDArray[Any]:
    """Parse comma-separated numbers."""
    return np.fromstring(text, np.int32, sep=",")


def _joined(first: _Stored, second: _Stored) -> _Stored:
    """Return the rows of two sets of columns, one after the other."""
    return type(first)(*map(np.concatenate, zip(first, second, strict=True))) if len(first[0]) else second


def _sorted(rows: _Stored, keys: NDArray[Any]) -> _Stored:
    """Return rows in the order of their keys."""
    if is_increasing(keys):
        return rows
    in_order = keys.argsort(kind="stable")
    return type(rows)(*(column[in_order] for column in rows))
