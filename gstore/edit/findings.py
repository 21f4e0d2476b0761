"""Refusing a commit that adds to what `check` finds."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gstore.checks.graph import check
from gstore.core.rows import MAIN
from gstore.errors import Fault, MutationError
from gstore.tf.state import State


class _Finding(NamedTuple):
    """What a fault says of one of its nodes. It goes by the node's id, so that a rename does not make it new."""

    kind: str
    function: str
    subject: str
    node: int | str | None  # a name stands for a node that is not there


def refuse_new_findings(before: State, after: State) -> None:
    """Raise MutationError with the faults that `after` has more often than `before`."""
    known = Counter(finding for finding, _ in _findings(before))
    added: dict[Fault, None] = {}
    for finding, fault in _findings(after):
        known[finding] -= 1
        if known[finding] < 0:
            added[fault] = None
    if added:
        raise MutationError(*added)


def _findings(state: State) -> Iterator[tuple[_Finding, Fault]]:
    for fault in check(state, MAIN, read_values=False):
        ids = {row.name: row.id for row in state.body(fault.function).named(fault.nodes)}
        nodes: list[int | str | None] = [ids.get(name, name) for name in fault.nodes]
        for node in nodes or [None]:
            yield _Finding(fault.kind, fault.function, fault.subject, node), fault
