"""The log, one revision, and the comparison of any two."""

import json
from collections import defaultdict
from functools import partial
from http import HTTPStatus
from typing import Any

from flask import redirect, render_template, request
from flask.typing import ResponseReturnValue

import gstore
from gstore.web import pictures
from gstore.web.links import here, link
from gstore.web.paging import enough_for_page, paged
from gstore.web.subject import NODES_QUICK_TO_READ, Subject, body_of, is_asked_anyway
from gstore.web.view_cache import GraphRevision, view_cache

_FILTERS = ("author", "message", "node", "function", "variable", "since", "until")
_EDITS_PER_PAGE = 20
_LONGEST_EDIT = 600  # characters


def log() -> str:
    """Render a graph's log, narrowed by the filters in the query."""
    subject = Subject()
    filters = {key: request.args.get(key) or None for key in _FILTERS}
    given: dict[str, Any] = {key: value for key, value in filters.items() if value is not None}
    entries = []
    problem = None
    try:
        entries = subject.graph.log(limit=enough_for_page(), **given)
    except (gstore.NotFoundError, gstore.FormatError) as error:
        problem = error
    tags = defaultdict(list)
    for name, number in subject.graph.tags.items():
        tags[number].append(name)
    page = paged(entries, is_whole=False)
    return render_template("log.html", subject=subject, filters=filters, entries=page, tags=tags, problem=problem)


def revision() -> str:
    """Render one revision, with its edits and its changes from the revision before."""
    subject = Subject()
    number = subject.revision.number
    edits = paged(subject.revision.edits, "edits", _EDITS_PER_PAGE)
    shown = {}
    if number > 1:
        parent = view_cache().version(subject.graph.name, number - 1)
        shown = _comparison(parent, subject.version)
    return render_template("revision.html", subject=subject, edits=edits, texts=map(_edit_text, edits.rows), **shown)


def _edit_text(edit: dict[str, Any]) -> str:
    """Return a logged edit as JSON, cut short if it is long."""
    text = json.dumps(edit, ensure_ascii=False)
    return text if len(text) <= _LONGEST_EDIT else f"{text[:_LONGEST_EDIT]}..."


def compare() -> ResponseReturnValue:
    """Render the form that asks for two graphs, and their differences once both are given."""
    specs = [request.args.get(side, "") for side in ("old", "new")]
    page = partial(render_template, "compare.html", specs=specs, names=list(view_cache().store))
    if not all(specs):
        return page()
    try:
        old, new = map(_version, specs)
    except gstore.NotFoundError as error:  # show it beside the form, where the name can be corrected
        return page(problem=error), HTTPStatus.NOT_FOUND
    if specs != [str(old), str(new)]:  # pin both revisions, so that the address keeps its meaning
        return redirect(here(old=str(old), new=str(new)))
    return page(**_comparison(old, new))


def _version(spec: str) -> GraphRevision:
    """Look up a graph and revision that are written as GRAPH[@REV]."""
    name, _, revision = spec.partition("@")
    return view_cache().version(name, revision or None)


def _comparison(old: GraphRevision, new: GraphRevision) -> dict[str, Any]:
    """Return the template's values for the diff of two revisions.

    If their sizes differ so much that the diff would be slow, the values ask the user to confirm it first.
    """
    surplus = abs(len(view_cache().view(new)) - len(view_cache().view(old)))
    if surplus > NODES_QUICK_TO_READ and not is_asked_anyway():
        return {"old": old, "new": new, "surplus": surplus}
    whole = view_cache().diff(old, new)
    shows_all = "all" in request.args
    diff = whole if shows_all else whole.significant
    drawing = diff.draw() if diff else None
    if drawing:
        pictures.send_if_asked(drawing)

    def node_url(node: gstore.NodeDiff) -> str:
        """Return the URL of a changed node, in the old revision if it was removed and otherwise in the new."""
        graph, revision = old if node.kind == "removed" else new
        function, name = node.origin or (node.function, node.name)
        return link("node", g=graph.name, rev=revision.number, body=body_of(function), node=name)

    return {
        "old": old,
        "new": new,
        "diff": diff,
        "shows_all": shows_all,
        "is_same": not whole,
        "picture": pictures.inline(drawing) if drawing else None,
        "changes": paged([*diff.other, *diff.variables, *diff.nodes]),
        "node_url": node_url,
    }
