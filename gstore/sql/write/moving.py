"""Giving nodes other devices. Their live rows keep their keys, so they are updated in place once they are copied."""

from __future__ import annotations

from collections import defaultdict

from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.session import Column, Session, split_columns
from gstore.sql.statements import Expression, Statement, Syntax
from gstore.sql.write import closing


def _is_moved(syntax: Syntax) -> list[Expression]:
    """Return the conditions that a row is the live one of a node in `ids`."""
    return [*closing.live_in_body(t.nodes), syntax.among(t.nodes.c.id, "ids")]


@Statement
def _copy_closed(syntax: Syntax) -> sa.ClauseElement:
    """Insert a closed copy of the live row of each node in `ids`."""
    return closing.copy_closed(t.nodes, _is_moved(syntax))


@Statement
def _set_device(syntax: Syntax) -> sa.ClauseElement:
    """Give the live rows of the nodes in `ids` the device `label`, as of `revision`."""
    change = sa.update(t.nodes.core).where(*_is_moved(syntax))
    change = change.values(since=sa.bindparam("revision"), device=sa.bindparam("label"))
    return change.prefix_with("OR FAIL", dialect="sqlite")


@Statement
def _kept_ids(syntax: Syntax) -> sa.ClauseElement:
    """Select the ids of the nodes in `ids`, and those of their names and ops, as three texts."""
    node = t.nodes.c
    columns = map(syntax.joined_numbers, (node.id, node.name, node.op))
    return sa.select(*columns).where(*_is_moved(syntax))


def move_nodes(session: Session, body: int, revision: int, ids: Column, devices: Column) -> list[Column]:
    """Close the rows of some nodes, and open rows that differ only in the ids of their devices.

    Returns three columns: the nodes' ids in rising order, and the ids of their names and ops.
    """
    ids_by_device = defaultdict(list)
    for node, device in zip(ids, devices, strict=True):
        ids_by_device[device].append(node)
    session.write(_copy_closed, key_body=body, revision=revision, ids=list(ids))
    for device, moved in ids_by_device.items():
        session.write(_set_device, key_body=body, revision=revision, label=device, ids=moved)
    [texts] = session.rows(_kept_ids, key_body=body, ids=list(ids))
    return split_columns(texts)
