"""Reading a whole body into columns. Each column comes back as one text, since a million Python rows are slow."""

import json
from collections.abc import Sequence

import numpy as np
from sqlalchemy import ClauseElement, FunctionFilter, bindparam, literal_column, select
from sqlalchemy import Table as SqlTable

from gstore.errors import StoreError
from gstore.model.inputs import CONTROL
from gstore.model.table import Coded, Edges, Ints, Table, arrangement, edge_keys, pick
from gstore.sql import catalog, shared
from gstore.sql import tables as t
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Reads, Row
from gstore.sql.selects import BODY, at_revision
from gstore.sql.statements import Statement, Syntax

_TEXTS_PER_STATEMENT = 250_000


@Statement
def _numbers(syntax: Syntax, table: SqlTable) -> ClauseElement:
    columns = [syntax.joined_numbers(table.c[name]) for name in t.CONTENT[table] if name != "spelling"]
    if table is t.regular_edges:
        e = table.c
        spelled = syntax.joined_numbers(e.dst), syntax.joined_numbers(e.pos), syntax.json_list(e.spelling)
        columns += [FunctionFilter(each, e.spelling != literal_column("''")) for each in spelled]  # type: ignore[arg-type]
    return at_revision(table, select(*columns))


@Statement
def _texts(syntax: Syntax, table: SqlTable) -> ClauseElement:
    page = select(table.c[t.CONTENT[table][1]]).where(
        table.c.body == BODY, table.c.id.between(bindparam("low"), bindparam("high"))
    )
    return select(syntax.json_list(page.order_by(table.c.id).subquery().c[0]))


def _read_texts(reads: Reads, table: SqlTable, body: int) -> list[str]:
    """All the names or labels of a body. Their ids have no gaps, so each is at the index of its id."""
    texts: list[str] = []
    while len(texts) % _TEXTS_PER_STATEMENT == 0:
        [(page,)] = reads.rows(_texts(table), body=body, low=len(texts), high=len(texts) + _TEXTS_PER_STATEMENT - 1)
        if not (more := json.loads(page or "[]")):
            break
        texts += more
    return texts


def _columns(arms: Sequence[Row]) -> list[Ints]:
    return [np.fromstring(",".join(filter(None, texts)), np.int32, sep=",") for texts in zip(*arms, strict=True)]


def read_table(reads: Reads, graph: GraphRecord, body: int, revision: int, order: Ints | None) -> Table:
    nodes, regular, control = (
        reads.rows(_numbers(table), body=body, revision=revision)
        for table in (t.nodes, t.regular_edges, t.control_edges)
    )
    names, labels = _read_texts(reads, t.names, body), _read_texts(reads, t.labels, body)
    node_columns = _columns(nodes)
    ids, name_ids, ops, devices, set_ids, stand_ins = (c[arrangement(node_columns[0], order)] for c in node_columns)
    distinct, set_codes = np.unique(set_ids, return_inverse=True)
    sets = shared.read_sets(reads, distinct.tolist())
    catalog.head(reads, graph)  # all of the above is whole only if the graph is still there

    try:
        by_id, by_name = np.full(ids.max(initial=0) + 1, -1, np.int32), np.full(len(names), -1, np.int32)
        by_id[ids] = by_name[name_ids] = np.arange(len(ids))
        edges = _edges(regular, control)
        edges = Edges(by_id[edges.dst], edges.pos, by_name[edges.src], edges.port, edges.spelling).sorted()
        if min(edges.dst.min(initial=0), edges.src.min(initial=0)) < 0 or np.count_nonzero(by_name >= 0) < len(ids):
            raise LookupError
        attrs = Coded([sets[number] for number in distinct.tolist()], set_codes.astype(np.int32))
        return Table(ids, pick(names, name_ids), Coded(labels, ops), Coded(labels, devices), attrs, stand_ins, edges)
    except LookupError:
        problem = f"the rows of {graph.name!r} at revision {revision} do not form a graph; run `gstore verify`"
        raise StoreError.of("damaged", problem) from None


def _edges(regular: list[Row], control: list[Row]) -> Edges:
    """Edges that still hold a node's id and a name's."""
    dst, pos, src, port, spelled_dst, spelled_pos = _columns([arm[:-1] for arm in regular])
    control_dst, control_pos, control_src = _columns(control)
    spellings = Coded.of(["", *(text for arm in regular for text in json.loads(arm[-1] or "[]"))])
    codes = np.zeros(len(dst) + len(control_dst), np.int32)
    if len(spelled_dst):  # both lists are in the order of one scan
        regular_flag = np.zeros(1, bool)
        is_spelled = np.isin(edge_keys(dst, regular_flag, pos), edge_keys(spelled_dst, regular_flag, spelled_pos))
        codes[np.flatnonzero(is_spelled)] = spellings.codes[1:]
    return Edges(
        np.concatenate((dst, control_dst)),
        np.concatenate((pos, control_pos)),
        np.concatenate((src, control_src)),
        np.concatenate((port, np.full(len(control_dst), CONTROL, np.int32))),
        Coded(spellings.values, codes),
    )
