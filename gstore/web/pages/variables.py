"""A model's variables, and one of them with its values, readers and history."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from flask import render_template

import gstore
from gstore.web.paging import paged
from gstore.web.sorting import in_asked_order, name_key, shape_key
from gstore.web.subject import Subject, may_be_about_weights, required

_PASS_THROUGH_OPS = {"Identity", "ReadVariableOp", "Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose"}
_UNREAD = gstore.Statistics(None, None, None, 0, 0)


class _Row(NamedTuple):
    """A row in the table of variables."""

    variable: gstore.Variable
    statistics: gstore.Statistics


_SORT_KEYS: dict[str, Callable[[_Row], Any]] = {
    "name": lambda row: name_key(row.variable.name),
    "type": lambda row: str(row.variable.dtype),
    "shape": lambda row: shape_key(row.variable.shape),
    "values": lambda row: row.variable.size or 0,
    "size": lambda row: row.variable.nbytes or 0,
    "least": lambda row: row.statistics.min or 0,
    "greatest": lambda row: row.statistics.max or 0,
    "not finite": lambda row: (row.statistics.nans, row.statistics.infinities),
    "trainable": lambda row: bool(row.variable.trainable),
}


class _Values(NamedTuple):
    """The statistics and histogram of a variable, or the reason why its values cannot be read."""

    statistics: gstore.Statistics | None = None
    histogram: gstore.Histogram | None = None
    problem: str = ""


class _Reader(NamedTuple):
    """A node that reads a variable, and the body in which it does."""

    node: gstore.Node
    body: str


def variables() -> str:
    """Render the table of variables, in the order that the query asks for."""
    subject = Subject()
    listed = sorted(subject.stored.variables.values(), key=lambda variable: name_key(variable.name))
    statistics: dict[str, gstore.Statistics] | None = {}
    problem = ""
    try:
        if not subject.revision.expired:
            statistics = subject.result("values", lambda: _read(listed), is_slow=subject.has_many_weights)
    except gstore.StoreError as error:
        if not may_be_about_weights(error):
            raise
        problem = error.text(for_command=True)
    rows = [_Row(each, (statistics or {}).get(each.name, _UNREAD)) for each in listed]
    return render_template(
        "variables.html",
        subject=subject,
        rows=paged(in_asked_order(rows, _SORT_KEYS)),
        values=sum(each.size or 0 for each in listed),
        size=sum(each.nbytes or 0 for each in listed),
        problem=problem,
        is_read=statistics is not None,
        with_nans=sum(row.statistics.nans > 0 for row in rows),
        with_infinities=sum(row.statistics.infinities > 0 for row in rows),
    )


def _read(listed: list[gstore.Variable]) -> dict[str, gstore.Statistics]:
    """Return the statistics of each variable whose values can be read, by its name."""
    statistics = {}
    for found in listed:
        with suppress(gstore.NotFoundError, gstore.FormatError):  # the variable's own page says why
            statistics[found.name] = found.statistics()
    return statistics


def variable() -> str:
    """Render the page of one variable."""
    subject = Subject()
    found = subject.stored.variables[required("name")]
    readers: dict[str, _Reader] = {}
    for body, view in subject.usual_views():
        for node in _readers(view, found):
            readers.setdefault(node.name, _Reader(node, body))  # signatures share most of their nodes' names
    return render_template(
        "variable.html",
        subject=subject,
        variable=found,
        values=_values(found),
        readers=paged(list(readers.values()), "readers"),
        changes=paged(_changes(subject, found), "changes"),
    )


def _values(found: gstore.Variable) -> _Values:
    """Summarise a variable's values, or say why they cannot be read."""
    try:
        return _Values(found.statistics(), found.histogram())
    except (gstore.NotFoundError, gstore.FormatError, gstore.StoreError) as error:
        if isinstance(error, gstore.StoreError) and not may_be_about_weights(error):
            raise
        return _Values(problem=error.text(for_command=True))


def _readers(view: gstore.View, found: gstore.Variable) -> list[gstore.Node]:
    """Return the nodes that use a variable, looking through its reads, casts and reshapes."""
    pending = [node for node in map(view.get, found.nodes) if node is not None]
    seen = {node.name for node in pending}
    readers: list[gstore.Node] = []
    for node in pending:  # the list grows during the loop
        for name in dict.fromkeys(each.node for each in node.regular_fanouts if each.node not in seen):
            seen.add(name)
            consumer = view[name]
            passes_through = consumer.op in _PASS_THROUGH_OPS and consumer.regular_fanouts
            if passes_through:
                pending.append(consumer)
            else:
                readers.append(consumer)
    return readers


def _changes(subject: Subject, found: gstore.Variable) -> list[gstore.Revision]:
    """Return the revisions that changed a variable, up to the one that is shown."""
    try:
        entries = subject.graph.log(variable=found.name)
    except gstore.NotFoundError:  # a later export has renamed it
        return []
    return [entry for entry in entries if entry.number <= subject.revision.number]
