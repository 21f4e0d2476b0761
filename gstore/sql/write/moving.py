"""Giving nodes other devices. Their live rows keep their keys, so they are updated in place once they are copied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gstore.sql import tables as t
from gstore.sql.lazy import sa
from gstore.sql.session import Session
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


def move_nodes(session: Session, body: int, revision: int, ids: Sequence[int], devices: Sequence[int]) -> None:
    """Close the rows of some nodes, and open rows that differ only in the ids of their devices."""
    ids_by_device = defaultdict(list)
    for node, device in zip(ids, devices, strict=True):
        ids_by_device[device].append(node)
    session.write(_copy_closed, key_body=body, revision=revision, ids=list(ids))
    for device, moved in ids_by_device.items():
        session.write(_set_device, key_body=body, revision=revision, label=device, ids=moved)
