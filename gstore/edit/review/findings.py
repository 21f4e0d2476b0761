"""Refusing a commit that adds to what `check` finds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gstore.analysis.checks.graph import check
from gstore.core.errors import Fault, MutationError
from gstore.core.rows import MAIN
from gstore.tf.state import State


class _Finding(NamedTuple):
    """The identity of a fault at one of its nodes. It uses the node's id, so that a rename does not make it new."""

    kind: str
    storage_name: str  # of its function
    subject: str
    node: int | str | None  # a name stands for a node that is not there


Find = Callable[[State], Iterable[Fault]]


def refuse_new_findings(before: State, after: State) -> None:
    """Raise MutationError if `check` finds faults in `after` that it does not find in `before`."""
    find = partial(check, body=MAIN, read_values=False)
    added = new_findings(find, after, before)
    if added:
        raise MutationError(*added)


def new_findings(find: Find, after: State, *earlier: State) -> list[Fault]:
    """Return the faults that `find` reports more often in `after` than in any earlier state of the graph."""
    found = list(_findings(find, after))
    if not found:
        return []
    known: Counter[_Finding] = Counter()
    for state in earlier:
        known |= Counter(finding for finding, _ in _findings(find, state))
    added: dict[Fault, None] = {}
    for finding, fault in found:
        known[finding] -= 1
        if known[finding] < 0:
            added[fault] = None
    return list(added)


def _findings(find: Find, state: State) -> Iterator[tuple[_Finding, Fault]]:
    """Yield each fault that `find` reports with its identity, once for each of the fault's nodes."""
    for fault in find(state):
        ids = {row.name: row.id for row in state.body(fault.function).named(fault.nodes)}
        nodes: list[int | str | None] = [ids.get(name, name) for name in fault.nodes]
        storage_name = state.reader.storage_names().old(fault.function)
        for node in nodes or [None]:
            yield _Finding(fault.kind, storage_name, fault.subject, node), fault
