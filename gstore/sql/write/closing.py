"""Closing rows, which moves each of them in its table and in every index, since `until` is part of the keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from gstore.core.arrays import Ints
from gstore.core.reporting import report
from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.read import selects
from gstore.sql.session import Row, Session
from gstore.sql.statements import Expression, Statement, Syntax
from gstore.sql.tables import Table

_ROWS_PER_STEP = 50_000
_ROWS_WORTH_A_LIST = 20


def _first_key(table: Table) -> Expression:
    return table.c[t.KEYS[table][0]]


def _live_in_body(table: Table) -> list[Expression]:
    return [table.c.body == sa.bindparam("key_body"), selects.is_live(table)]


def _close_where(table: Table, *tests: Expression) -> sa.ClauseElement:
    change = sa.update(table.core).where(*_live_in_body(table), *tests)
    return change.values(until=sa.bindparam("revision")).prefix_with("OR FAIL", dialect="sqlite")


@Statement
def _by_key(syntax: Syntax, table: Table) -> sa.ClauseElement:
    """The first column of the key may be given as a list."""
    first, *others = t.KEYS[table]
    rest = [table.c[key] == sa.bindparam(f"key_{key}") for key in others]
    return _close_where(table, syntax.among(table.c[first], f"key_{first}"), *rest)


@Statement
def _by_node(syntax: Syntax, table: Table) -> sa.ClauseElement:
    return _close_where(table, syntax.among(_first_key(table), "nodes"))


def _in_stretch(syntax: Syntax, table: Table) -> list[Expression]:
    node = _first_key(table)
    return [
        *_live_in_body(table),
        node.between(sa.bindparam("low"), sa.bindparam("high")),
        ~syntax.among(node, "spared"),
    ]


@Statement
def _copy_stretch(syntax: Syntax, table: Table) -> sa.ClauseElement:
    closed = [sa.bindparam("revision") if column is table.c.until else column for column in table.c]
    rows = sa.select(*closed).where(*_in_stretch(syntax, table))
    return sa.insert(table.core).from_select(table.c.keys(), rows).prefix_with("OR FAIL")


@Statement
def _delete_stretch(syntax: Syntax, table: Table) -> sa.ClauseElement:
    return sa.delete(table.core).where(*_in_stretch(syntax, table))


def _report(table: Table, done: int, total: int) -> None:
    report(f"Closing {table.name.replace('_', ' ')}", done, total)


def close_all_of(session: Session, table: Table, body: int, revision: int, nodes: Ints) -> None:
    """Close all that some nodes have in the table of nodes, or in one of edges. Their ids come in rising order."""
    for start in range(0, len(nodes), _ROWS_PER_STEP):
        _report(table, start, len(nodes))
        step = nodes[start : start + _ROWS_PER_STEP]
        fills_its_stretch = 2 * len(step) > step[-1] - step[0]
        if fills_its_stretch and session.list_syntax.engine == "sqlite":
            _close_stretch(session, table, body, revision, step)
        else:
            session.write(_by_node(table), key_body=body, revision=revision, nodes=step.tolist())


def _close_stretch(session: Session, table: Table, body: int, revision: int, nodes: Ints) -> None:
    """SQLite copies and deletes a range of keys in two thirds of the time that it takes to update them."""
    low, high = nodes.item(0), nodes.item(-1)
    spared = np.setdiff1d(np.arange(low, high), nodes, assume_unique=True).tolist()
    session.write(_copy_stretch(table), key_body=body, low=low, high=high, spared=spared, revision=revision)
    session.write(_delete_stretch(table), key_body=body, low=low, high=high, spared=spared)


def close_in_steps(session: Session, table: Table, body: int, revision: int, keys: list[Row]) -> None:
    """As `close_rows`, for one revision and with reports of progress."""
    for start in range(0, len(keys), _ROWS_PER_STEP):
        _report(table, start, len(keys))
        close_rows(session, table, body, {revision: keys[start : start + _ROWS_PER_STEP]})


def close_rows(session: Session, table: Table, body: int, keys_by_revision: Mapping[int, list[Row]]) -> None:
    """Close live rows, each at its revision. Many whose keys differ only in the first field take one statement."""
    first, *others = (f"key_{key}" for key in t.KEYS[table])
    alone = []
    for revision, keys in keys_by_revision.items():
        for rest, firsts in _by_rest(keys).items():
            values = dict(zip(others, rest, strict=True), key_body=body, revision=revision)
            if len(firsts) < _ROWS_WORTH_A_LIST:
                alone += [{first: each, **values} for each in firsts]
            else:
                session.write(_by_key(table), **{first: firsts}, **values)
    if alone:
        session.write_each(_by_key(table), alone)


def _by_rest(keys: list[Row]) -> dict[Row, list[Any]]:
    """The first fields of the keys that agree in all others, such as the consumers of the edges at position 0."""
    firsts = defaultdict(list)
    for key in keys:
        firsts[key[1:]].append(key[0])
    return firsts
