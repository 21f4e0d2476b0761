"""Closing versioned rows. That moves each row in its table and in every index, since `until` is part of the keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gstore.core.arrays import Ints
from gstore.core.reporting import report
from gstore.core.system.lazy import np
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.session import Row, Session
from gstore.sql.statements import Expression, Statement, Syntax
from gstore.sql.tables import Table

_ROWS_PER_BATCH = 50_000
_NODES_PER_RANGE = 2000  # whose pages stay in the processor's cache between the copy and the delete
_ROWS_WORTH_A_LIST = 20


def _first_key(table: Table) -> Expression:
    """Return the first column of a table's key within a body. For nodes and edges it holds a node's id."""
    return table.c[t.KEYS[table][0]]


def live_in_body(table: Table) -> list[Expression]:
    """Return the conditions that a row is live, and in the body `key_body`."""
    return [table.c.body == sa.bindparam("key_body"), selects.is_live(table)]


def _close_where(table: Table, *conditions: Expression) -> sa.ClauseElement:
    """Return an update that closes, at `revision`, the live rows of a body that meet the conditions."""
    change = sa.update(table.core).where(*live_in_body(table), *conditions)
    return change.values(until=sa.bindparam("revision")).prefix_with("OR FAIL", dialect="sqlite")


@Statement
def _close_by_key(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Close the live row with a given key. The first column of the key may be given as a list."""
    first, *others = t.KEYS[table]
    others_match = [table.c[key] == sa.bindparam(f"key_{key}") for key in others]
    return _close_where(table, syntax.among(table.c[first], f"key_{first}"), *others_match)


@Statement
def _close_by_node(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """Close all live rows of the nodes whose ids are in `nodes`."""
    return _close_where(table, syntax.among(_first_key(table), "nodes"))


def _in_range(syntax: Syntax, table: Table, has_gaps: bool) -> list[Expression]:
    """Return the conditions that a row is live, and of a node from `low` to `high` that is not in `kept`."""
    node = _first_key(table)
    is_not_kept = [~syntax.among(node, "kept")] if has_gaps else []
    return [*live_in_body(table), node.between(sa.bindparam("low"), sa.bindparam("high")), *is_not_kept]


def copy_closed(table: Table, conditions: list[Expression]) -> sa.ClauseElement:
    """Return an insert of a copy, closed at `revision`, of each row that meets the conditions."""
    closed = [sa.bindparam("revision") if column is table.c.until else column for column in table.c]
    rows = sa.select(*closed).where(*conditions)
    return sa.insert(table.core).from_select(table.c.keys(), rows).prefix_with("OR FAIL", dialect="sqlite")


@Statement
def _copy_range_closed(syntax: Syntax, table: Table, has_gaps: bool) -> sa.ClauseElement:
    """Insert a closed copy of each live row of a range of nodes."""
    return copy_closed(table, _in_range(syntax, table, has_gaps))


@Statement
def _delete_range(syntax: Syntax, table: Table, has_gaps: bool) -> sa.ClauseElement:
    """Delete the live rows of a range of nodes."""
    return sa.delete(table.core).where(*_in_range(syntax, table, has_gaps))


def _report_progress(table: Table, done: int, total: int) -> None:
    """Report how far the closing of a table's rows has come."""
    report(f"Updating {table.name.replace('_', ' ')}", done, total)


def close_rows_of_nodes(session: Session, table: Table, body: int, revision: int, nodes: Ints) -> None:
    """Close all live rows that these nodes have in the table of nodes, or in one of edges. The ids must be sorted."""
    for start in range(0, len(nodes), _NODES_PER_RANGE):
        _report_progress(table, start, len(nodes))
        batch = nodes[start : start + _NODES_PER_RANGE]
        is_dense = 2 * len(batch) > batch[-1] - batch[0]  # it has most of the ids in its range
        if is_dense and session.list_syntax.engine == "sqlite":
            _close_range(session, table, body, revision, batch)
        else:
            session.write(_close_by_node(table), key_body=body, revision=revision, nodes=batch.tolist())


def _close_range(session: Session, table: Table, body: int, revision: int, nodes: Ints) -> None:
    """Close the rows of nodes with nearly consecutive ids, by inserting closed copies and deleting the live rows.

    SQLite does that in two thirds of the time that it takes to update them.
    """
    low = nodes.item(0)
    high = nodes.item(-1)
    kept = np.setdiff1d(np.arange(low, high), nodes, assume_unique=True).tolist()
    in_range = {"key_body": body, "low": low, "high": high, "kept": kept}
    session.write(_copy_range_closed(table, bool(kept)), revision=revision, **in_range)
    session.write(_delete_range(table, bool(kept)), **in_range)


def close_in_batches(session: Session, table: Table, body: int, revision: int, keys: list[Row]) -> None:
    """Close the rows with these keys at one revision, in batches, and report progress."""
    for start in range(0, len(keys), _ROWS_PER_BATCH):
        _report_progress(table, start, len(keys))
        close_rows(session, table, body, {revision: keys[start : start + _ROWS_PER_BATCH]})


def close_rows(session: Session, table: Table, body: int, keys_by_revision: Mapping[int, list[Row]]) -> None:
    """Close live rows by key, each at its revision.

    Many keys that differ only in the first field take one statement.
    """
    first, *others = (f"key_{key}" for key in t.KEYS[table])
    single_keys = []
    for revision, keys in keys_by_revision.items():
        for other_fields, first_fields in _group_by_other_fields(keys).items():
            values = dict(zip(others, other_fields, strict=True), key_body=body, revision=revision)
            if len(first_fields) < _ROWS_WORTH_A_LIST:
                single_keys += [{first: field, **values} for field in first_fields]
            else:
                session.write(_close_by_key(table), **{first: first_fields}, **values)
    if single_keys:
        session.write_each(_close_by_key(table), single_keys)


def _group_by_other_fields(keys: list[Row]) -> dict[Row, list[Any]]:
    """Group the first fields of keys by their other fields, such as the consumers of all edges at position 0."""
    first_fields = defaultdict(list)
    for key in keys:
        first_fields[key[1:]].append(key[0])
    return first_fields
