"""A graph's log, with its filters and a plot of its metadata."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from flask import render_template, request

import gstore
from gstore.web.paging import enough_for_page, paged
from gstore.web.subject import Subject
from gstore.web.view_cache import view_cache

_FILTERS = ("author", "message", "node", "function", "variable", "since", "until")
_NUMERIC_KEYS = "SELECT DISTINCT key FROM v_metadata WHERE graph = ? AND number IS NOT NULL"
_NUMBERS = (
    "SELECT revision, number FROM v_metadata WHERE graph = ? AND key = ? AND number IS NOT NULL ORDER BY revision"
)


class _Point(NamedTuple):
    """A revision's value of the plotted key. `x` and `y` are percentages of the plot, from its top left corner."""

    revision: int
    value: float
    x: float
    y: float


class _Plot(NamedTuple):
    """The values of one numeric key of the metadata, and all such keys."""

    key: str
    keys: list[str]
    points: list[_Point]


def log() -> str:
    """Render a graph's log, narrowed by the filters in the query."""
    subject = Subject()
    filters = {key: request.args.get(key, "") for key in _FILTERS}
    entries: list[gstore.Revision] = []
    problem = None
    try:
        entries = _filtered(subject, filters)
    except (gstore.NotFoundError, gstore.FormatError) as error:
        problem = error
    tags = defaultdict(list)
    for name, number in subject.graph.tags.items():
        tags[number].append(name)
    return render_template(
        "log.html",
        subject=subject,
        filters=filters,
        entries=paged(entries, is_whole=False),
        tags=tags,
        problem=problem,
        plot=_plot(subject.graph.name),
    )


def _filtered(subject: Subject, filters: dict[str, str]) -> list[gstore.Revision]:
    """Return the entries that pass the filters, which may have spaces around them.

    Unless a function is given, a node is looked for wherever a picture or a diff can have shown its name.
    """
    given: dict[str, Any] = {key: value.strip() for key, value in filters.items() if value.strip()}
    given["limit"] = enough_for_page()
    node, asked_function = given.pop("node", None), given.pop("function", None)
    if node is None:
        return subject.graph.log(**given)
    first_error = None
    for name in dict.fromkeys([filters["node"], node]):  # a name may itself end in a space
        for function, stored_name in _origins(subject, name, asked_function):
            try:
                return subject.graph.log(stored_name, function=function, **given)
            except gstore.NotFoundError as error:
                first_error = first_error or error
    assert first_error
    raise first_error


def _origins(subject: Subject, name: str, function: str | None) -> Iterator[gstore.Origin]:
    """Yield the places where a node of this name may be stored, or may have been, with the likeliest first."""
    if function is not None:
        yield gstore.Origin(function, name)
        return
    flat_views = [view for _, view in subject.usual_views() if view != subject.stored]
    in_flat_views = [view[name].origin for view in flat_views if name in view]
    yield from in_flat_views
    yield gstore.Origin("", name)
    # It was removed, or is in a branch or a loop. Try the functions that a signature runs, then those that have it now.
    inlined = (node.origin.function for view in flat_views for node in view.values())
    run = (function for view in flat_views for function in view.functions)
    having = (function for function, view in subject.stored.functions.items() if name in view)
    for each in dict.fromkeys([*inlined, *run, *having]):
        yield gstore.Origin(each, name)


def _plot(graph: str) -> _Plot | None:
    """Return the plot of the key in the query, or else of the first numeric key, or None if there is none."""
    store = view_cache().store
    keys = sorted(key for (key,) in store.sql(_NUMERIC_KEYS, [graph]))
    if not keys:
        return None
    key = request.args["plot"] if request.args.get("plot") in keys else keys[0]
    rows = store.sql(_NUMBERS, [graph, key])
    revisions, values = [row[0] for row in rows], [row[1] for row in rows]
    heights = [100 - share for share in _percentages(values)]
    return _Plot(key, keys, list(map(_Point, revisions, values, _percentages(revisions), heights)))


def _percentages(values: list[float]) -> list[float]:
    """Return where each value lies between the least and the greatest. If they are all equal, that is the middle.

    >>> _percentages([2, 3, 6]), _percentages([-1e308, 1e308]), _percentages([7])
    ([0.0, 25.0, 100.0], [0.0, 100.0], [50])
    """
    halves = [value / 2 for value in values]  # so that no difference overflows
    least, greatest = min(halves, default=0), max(halves, default=0)
    return [round((half - least) / (greatest - least) * 100, 2) if greatest > least else 50 for half in halves]
