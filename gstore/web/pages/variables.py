"""A model's variables, and one of them with its values, readers and history."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flask import render_template, request

import gstore
from gstore.web.paging import paged
from gstore.web.subject import Subject, required

_SORT_KEYS: dict[str, Callable[[gstore.Variable], Any]] = {
    "name": lambda variable: variable.name,
    "type": lambda variable: str(variable.dtype),
    "shape": lambda variable: [size or 0 for size in variable.shape.dims or ()],
    "values": lambda variable: variable.size or 0,
    "size": lambda variable: variable.nbytes or 0,
    "trainable": lambda variable: bool(variable.trainable),
}
_PASS_THROUGH_OPS = {"Identity", "ReadVariableOp"}


class _Values(NamedTuple):
    """The statistics and histogram of a variable, or the reason why its values cannot be read."""

    statistics: gstore.Statistics | None = None
    histogram: gstore.Histogram | None = None
    problem: str = ""


def variables() -> str:
    """Render the table of variables, in the order that the query asks for."""
    subject = Subject()
    order = request.args.get("sort", "name")
    key = _SORT_KEYS.get(order.removeprefix("-"), _SORT_KEYS["name"])
    listed = sorted(subject.stored.variables.values(), key=key, reverse=order.startswith("-"))
    return render_template(
        "variables.html",
        subject=subject,
        order=order,
        variables=paged(listed),
        values=sum(each.size or 0 for each in listed),
        size=sum(each.nbytes or 0 for each in listed),
    )


def variable() -> str:
    """Render the page of one variable."""
    subject = Subject()
    found = subject.stored.variables[required("name")]
    return render_template(
        "variable.html",
        subject=subject,
        variable=found,
        values=_values(found),
        readers=paged(_readers(subject.view, found), "readers"),
        changes=paged(_changes(subject, found), "changes"),
    )


def _values(found: gstore.Variable) -> _Values:
    """Summarise a variable's values, or say why they cannot be read."""
    try:
        return _Values(found.statistics(), found.histogram())
    except (gstore.NotFoundError, gstore.FormatError) as error:
        return _Values(problem=error.text(for_command=True))


def _readers(view: gstore.View, found: gstore.Variable) -> list[gstore.Node]:
    """Return the nodes that use a variable, looking through its reads and Identity nodes."""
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
