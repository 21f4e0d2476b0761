"""Reading a whole body into columns. Each column comes back as one text, since a million Python rows are slow."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ClauseElement, FunctionFilter, Table, Text, bindparam, cast, literal_column, select

from gstore.core.columns import Coded, Columns, Edges, Ints, arrangement, edge_keys, ints, pick
from gstore.core.inputs import CONTROL
from gstore.core.rows import StandIn
from gstore.errors import StoreError
from gstore.sql import catalog, shared
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.selects import BODY, at_revision
from gstore.sql.session import Reads, Row
from gstore.sql.statements import Statement, Syntax, const
from gstore.system.collector import collector_paused
from gstore.system.threads import alongside

_TEXTS_PER_STATEMENT = 250_000
_PORT_STEP = 2**31


@Statement
def _numbers(syntax: Syntax, table: Table) -> ClauseElement:
    """The aggregates are most of the cost, so small numbers share one, and close ones go as a difference."""
    c = table.c
    if table is t.nodes:
        numbers = [c.id, c.name - c.id, c.op * const(len(StandIn)) + c.stand_in, c.device, c.attrs]
    else:
        numbers = [c.dst, c.src - c.dst, c.port * const(_PORT_STEP) + c.pos if table is t.regular_edges else c.pos]
    columns = list(map(syntax.joined_numbers, numbers))
    if table is t.regular_edges:
        space = literal_column("' '", Text)
        spelled = syntax.json_list(cast(c.dst, Text) + space + cast(c.pos, Text) + space + c.spelling)
        columns.append(FunctionFilter(spelled, c.spelling != literal_column("''")))  # type: ignore[arg-type]
    return at_revision(table, select(*columns))


@Statement
def _texts(syntax: Syntax, table: Table) -> ClauseElement:
    in_range = table.c.id.between(bindparam("low"), bindparam("high"))
    page = select(table.c[t.CONTENT[table][1]]).where(table.c.body == BODY, in_range).order_by(table.c.id)
    return select(syntax.json_list(page.subquery().c[0]))


def read_table(
    reads: Reads, graph: GraphRecord, body: int, revision: int, order: Ints | None, size: int = 0
) -> Columns:
    """A large `size`, which is about the number of nodes, spreads the work over threads and so over connections."""
    with collector_paused(), alongside(partial(_read_edges, reads, body, revision), size) as read_edges:
        columns = _columns(reads.rows(_numbers(t.nodes), body=body, revision=revision))
        in_order = arrangement(columns[0], order)
        ids, name_offsets, kinds, devices, set_ids = (column[in_order] for column in columns)
        name_ids, (ops, stand_ins) = ids + name_offsets, np.divmod(kinds, len(StandIn))
        with alongside(partial(_read_attrs, reads, set_ids), size) as read_attrs:
            names, labels = _read_texts(reads, t.names, body), _read_texts(reads, t.labels, body)
    edges, attrs = read_edges(), read_attrs()
    catalog.head(reads, graph)  # all of the above is whole only if the graph is still there

    try:
        by_id, by_name = np.full(ids.max(initial=0) + 1, -1, np.int32), np.full(len(names), -1, np.int32)
        by_id[ids] = by_name[name_ids] = np.arange(len(ids))
        edges = replace(edges, dst=by_id[edges.dst], src=by_name[edges.src])
        has_loose_edge = min(edges.dst.min(initial=0), edges.src.min(initial=0)) < 0
        if has_loose_edge or np.count_nonzero(by_name >= 0) < len(ids) or None in attrs.values:
            raise LookupError
        coded = Coded(labels, ops), Coded(labels, devices), attrs
        return Columns(ids, pick(names, name_ids), *coded, stand_ins, edges if order is None else edges.sorted())
    except LookupError:
        problem = f"the rows of {graph.name!r} at revision {revision} do not form a graph; run `gstore verify`"
        raise StoreError.of("damaged", problem) from None


def _columns(arms: Sequence[Row], dtype: type[np.integer[Any]] = np.int32) -> list[NDArray[Any]]:
    return [np.fromstring(",".join(filter(None, texts)), dtype, sep=",") for texts in zip(*arms, strict=True)]


def _read_attrs(reads: Reads, set_ids: Ints) -> Coded[Any]:
    """A set that is not there comes as None."""
    distinct, codes = np.unique(set_ids, return_inverse=True)
    return Coded(list(map(shared.read_sets(reads, distinct.tolist()).get, distinct.tolist())), codes.astype(np.int32))


def _read_texts(reads: Reads, table: Table, body: int) -> list[str]:
    """All the names or labels of a body. Their ids have no gaps, so each is at the index of its id."""
    texts: list[str] = []
    while len(texts) % _TEXTS_PER_STATEMENT == 0:
        [(page,)] = reads.rows(_texts(table), body=body, low=len(texts), high=len(texts) + _TEXTS_PER_STATEMENT - 1)
        if not (more := json.loads(page or "[]")):
            break
        texts += more
    return texts


def _read_edges(reads: Reads, body: int, revision: int) -> Edges:
    """Sorted edges that still hold a node's id and a name's."""
    regular = reads.rows(_numbers(t.regular_edges), body=body, revision=revision)
    dst, offsets = _columns([arm[:2] for arm in regular])
    port, pos = np.array(np.divmod(_columns([arm[2:3] for arm in regular], np.int64)[0], _PORT_STEP), np.int32)
    control_dst, control_offsets, control_pos = _columns(
        reads.rows(_numbers(t.control_edges), body=body, revision=revision)
    )
    edges = Edges(
        np.concatenate((dst, control_dst)),
        np.concatenate((pos, control_pos)),
        np.concatenate((dst + offsets, control_dst + control_offsets)),
        np.concatenate((port, np.full(len(control_dst), CONTROL, np.int32))),
        Coded([""], np.zeros(len(dst) + len(control_dst), np.int32)),
    ).sorted()
    if spelled := [entry.split(" ", 2) for arm in regular for entry in json.loads(arm[-1] or "[]")]:
        consumers, slots, texts = zip(*spelled, strict=True)
        wanted = edge_keys(ints(map(int, consumers)), np.zeros(1, bool), ints(map(int, slots)))
        spellings, codes = Coded.of(["", *texts]), edges.spelling.codes
        codes[np.searchsorted(edge_keys(edges.dst, edges.is_control, edges.pos), wanted)] = spellings.codes[1:]
        return replace(edges, spelling=Coded(spellings.values, codes))
    return edges
