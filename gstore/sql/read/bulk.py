"""Reading a whole body into columns. Each column comes back as one text, since a million Python rows are slow."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, ints, inverse, pick
from gstore.core.columns import Columns, Edges, edge_keys, positions_in_graph_order
from gstore.core.errors import StoreError
from gstore.core.inputs import CONTROL
from gstore.core.names import NodeNames
from gstore.core.rows import StandIn
from gstore.core.system.collector import collector_paused
from gstore.core.system.threads import in_background
from gstore.sql import catalog
from gstore.sql import tables as t
from gstore.sql.blobs import interning
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import VERIFY
from gstore.sql.lazy import sa
from gstore.sql.read.selects import at_revision
from gstore.sql.session import Reads, Row
from gstore.sql.statements import Expression, Statement, Syntax, const
from gstore.sql.tables import Table

_TEXTS_PER_STATEMENT = 250_000

# The aggregates are most of the cost. So two small numbers share one, as `first * factor + second`, and a number that
# is usually close to another goes as the difference.
_OP_FACTOR = len(StandIn)
_OUTPUT_FACTOR = 2**31


class _Nodes(NamedTuple):
    """Nodes as they are stored, with ids in place of their names, labels and attribute sets."""

    ids: Ints
    names: Ints
    ops: Ints
    devices: Ints
    attrs: Ints
    stand_ins: Ints


@Statement
def _nodes(syntax: Syntax) -> sa.ClauseElement:
    """Select a body's nodes at a revision, with each column of numbers joined into one text."""
    node = t.nodes.c
    numbers = [node.id, node.name - node.id, node.op * const(_OP_FACTOR) + node.stand_in, node.device, node.attrs]
    return at_revision(t.nodes, sa.select(*map(syntax.joined_numbers, numbers)))


@Statement
def _regular_edges(syntax: Syntax) -> sa.ClauseElement:
    """Select a body's regular edges at a revision, with each column of numbers joined into one text.

    The last column lists the edges that have an input suffix, each as "dst pos suffix".
    """
    edge = t.regular_edges.c
    numbers = [edge.dst, edge.src - edge.dst, edge.port * const(_OUTPUT_FACTOR) + edge.pos]
    space = sa.literal_column("' '", sa.Text)
    entries = syntax.json_list(sa.cast(edge.dst, sa.Text) + space + sa.cast(edge.pos, sa.Text) + space + edge.spelling)
    with_suffix: Expression = sa.FunctionFilter(entries, edge.spelling != sa.literal_column("''"))  # type: ignore[arg-type]
    return at_revision(t.regular_edges, sa.select(*map(syntax.joined_numbers, numbers), with_suffix))


@Statement
def _control_edges(syntax: Syntax) -> sa.ClauseElement:
    """Select a body's control edges at a revision, with each column of numbers joined into one text."""
    edge = t.control_edges.c
    numbers = [edge.dst, edge.src - edge.dst, edge.pos]
    return at_revision(t.control_edges, sa.select(*map(syntax.joined_numbers, numbers)))


@Statement
def _texts(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Select a body's names or labels with ids from `low` to `high`, as one JSON array."""
    text = t.TEXT[table]
    in_range = table.c.id.between(sa.bindparam("low"), sa.bindparam("high"))
    texts = sa.select(table.c[text]).where(table.c.body == sa.bindparam("body"), in_range)
    page = texts.order_by(table.c.id).subquery()
    return sa.select(syntax.json_list(page.c[text]))


def read_columns(
    reads: Reads, graph: GraphRecord, body: int, revision: int, order: Ints | None, size: int = 0
) -> Columns:
    """Read a whole body at a revision from its rows. Raise if they do not form a graph.

    A large `size`, which is about the number of nodes, spreads the work over threads. Each thread needs a connection of
    its own.
    """
    with collector_paused(), in_background(partial(_read_edges, reads, body, revision), size) as edges:
        nodes = _read_nodes(reads, body, revision, order)
        with in_background(partial(_read_attrs, reads, nodes.attrs), size) as attrs:
            names = _read_texts(reads, t.names, body)
            labels = _read_texts(reads, t.labels, body)
    catalog.head(reads, graph)  # raises if the graph was dropped meanwhile, which leaves the rows incomplete

    try:
        positioned = _with_node_positions(edges(), nodes, len(names))
        if None in attrs().values:
            raise LookupError("an attribute set is missing")
        return Columns(
            nodes.ids,
            NodeNames.of(pick(names, nodes.names)),
            DictionaryColumn(labels, nodes.ops),
            DictionaryColumn(labels, nodes.devices),
            attrs(),
            nodes.stand_ins,
            positioned if order is None else positioned.sorted(),
        )
    except LookupError:
        problem = f"the rows of {graph.name!r} at revision {revision} do not form a graph"
        raise StoreError.of("damaged", problem, advice=VERIFY) from None


def _with_node_positions(edges: Edges, nodes: _Nodes, name_count: int) -> Edges:
    """Return the edges with node positions in place of ids. Raise LookupError if the rows do not fit together."""
    by_id = inverse(nodes.ids, int(nodes.ids.max(initial=0)) + 1)
    by_name = inverse(nodes.names, name_count)
    if np.count_nonzero(by_name != ABSENT) < len(nodes.ids):
        raise LookupError("two nodes have one name")
    dst = by_id[edges.dst]
    src = by_name[edges.src]
    if ABSENT in dst or ABSENT in src:
        raise LookupError("an edge has a loose end")
    return replace(edges, dst=dst, src=src)


def _by_column(rows: Sequence[Row]) -> Iterator[Sequence[str | None]]:
    """Yield each column's two texts. A statement gives one row for the live rows, and one for the closed."""
    return zip(*rows, strict=True)


def _parse_numbers(texts: Sequence[str | None], dtype: type[np.integer[Any]] = np.int32) -> NDArray[Any]:
    """Parse texts of comma-separated numbers into one array."""
    return np.fromstring(",".join(filter(None, texts)), dtype, sep=",")


def _read_nodes(reads: Reads, body: int, revision: int, order: Ints | None) -> _Nodes:
    """Read a body's nodes as stored ids, in the given order or else by node id."""
    rows = reads.rows(_nodes, body=body, revision=revision)
    ids, name_offsets, ops_and_stand_ins, devices, set_ids = map(_parse_numbers, _by_column(rows))
    ops, stand_ins = np.divmod(ops_and_stand_ins, _OP_FACTOR)
    unordered = _Nodes(ids, ids + name_offsets, ops, devices, set_ids, stand_ins)
    in_order = positions_in_graph_order(ids, order)
    return _Nodes(*(column[in_order] for column in unordered))


def _read_attrs(reads: Reads, set_ids: Ints) -> DictionaryColumn[Any]:
    """Read the attribute set of each node, given the sets' ids. A set that the store lacks comes as None."""
    distinct, codes = np.unique(set_ids, return_inverse=True)
    wanted = distinct.tolist()
    found = interning.read_sets(reads, wanted)
    return DictionaryColumn(list(map(found.get, wanted)), codes.astype(np.int32))


def _read_texts(reads: Reads, table: Table, body: int) -> list[str]:
    """Read all the names or labels of a body. Their ids have no gaps, so each is at the index of its id."""
    texts: list[str] = []
    while True:
        low = len(texts)
        [(page,)] = reads.rows(_texts(table), body=body, low=low, high=low + _TEXTS_PER_STATEMENT - 1)
        texts += json.loads(page or "[]")
        if len(texts) < low + _TEXTS_PER_STATEMENT:
            return texts


def _read_edges(reads: Reads, body: int, revision: int) -> Edges:
    """Read a body's edges, sorted. Their `dst` is still a node's id, and their `src` a name's id."""
    rows = reads.rows(_regular_edges, body=body, revision=revision)
    dst_texts, offset_texts, slot_texts, suffix_texts = _by_column(rows)
    dst = _parse_numbers(dst_texts)
    src = dst + _parse_numbers(offset_texts)
    output_index, pos = np.divmod(_parse_numbers(slot_texts, np.int64), _OUTPUT_FACTOR)

    rows = reads.rows(_control_edges, body=body, revision=revision)
    control_dst, control_offsets, control_pos = map(_parse_numbers, _by_column(rows))

    edges = Edges(
        np.concatenate((dst, control_dst)),
        np.concatenate((pos.astype(np.int32), control_pos)),
        np.concatenate((src, control_dst + control_offsets)),
        np.concatenate((output_index.astype(np.int32), np.full(len(control_dst), CONTROL, np.int32))),
        DictionaryColumn([""], np.zeros(len(dst) + len(control_dst), np.int32)),
    )
    with_suffix = [entry for text in suffix_texts for entry in json.loads(text or "[]")]
    return _with_suffixes(edges.sorted(), with_suffix)


def _with_suffixes(edges: Edges, entries: list[str]) -> Edges:
    """Return sorted edges with their input suffixes, which come as entries of the form "dst pos suffix"."""
    if not entries:
        return edges
    dst, pos, texts = zip(*(entry.split(" ", 2) for entry in entries), strict=True)
    is_control = np.zeros(len(entries), bool)
    suffixed_keys = edge_keys(ints(map(int, dst)), is_control, ints(map(int, pos)))
    positions = np.searchsorted(edge_keys(edges.dst, edges.is_control, edges.pos), suffixed_keys)
    suffixes = DictionaryColumn.of(texts)
    codes = np.zeros(len(edges), np.int32)
    codes[positions] = suffixes.codes + 1  # code 0 is for no suffix
    return replace(edges, suffix=DictionaryColumn(["", *suffixes.values], codes))
