"""One revision, and the comparison of any two."""

from collections.abc import Iterator, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

from flask import redirect, render_template, request
from flask.typing import ResponseReturnValue

import gstore
from gstore.web import pictures
from gstore.web.links import here, link
from gstore.web.paging import paged
from gstore.web.subject import (
    NODES_QUICK_TO_READ,
    Subject,
    body_of,
    flat_body_of,
    is_asked_anyway,
    may_be_about_weights,
)
from gstore.web.view_cache import GraphRevision, view_cache

_SIDES = ("old", "new")
_ROWS_PER_PAGE = 20

_Section = tuple[str, Sequence[object]]  # a heading, and the changes under it


def revision() -> str:
    """Render one revision, with its edits, the work that it brought in, and its changes from the revision before."""
    subject = Subject()
    number = subject.revision.number
    edits = subject.revision.edits
    credits = [credit for edit in edits for credit in edit.get("credits", ()) if "author" in credit]
    shown = {}
    if number > 1:
        parent = view_cache().version(subject.graph.name, number - 1)
        try:
            shown = _comparison(parent, subject.version)
        except gstore.StoreError as error:
            if not may_be_about_weights(error):
                raise
            shown = {"problem": error.text(for_command=True)}
    return render_template(
        "revision.html",
        subject=subject,
        edits=paged(edits, "edits", _ROWS_PER_PAGE),
        credits=paged(credits, "credits", _ROWS_PER_PAGE),
        **shown,
    )


def compare() -> ResponseReturnValue:
    """Render the form that asks for two graphs, and their differences once both are given."""
    specs = [request.args.get(side, "") for side in _SIDES]
    page = partial(render_template, "compare.html", specs=specs, names=list(view_cache().store))
    if not all(specs):
        return page()
    try:
        old, new = map(_version, _SIDES)
    except (gstore.NotFoundError, gstore.FormatError) as error:  # show it beside the form, where it can be corrected
        return page(problem=error), HTTPStatus.NOT_FOUND
    pinned = {"old": str(old), "new": str(new), "old_digest": old.digest, "new_digest": new.digest}
    if any(request.args.get(key) != value for key, value in pinned.items()):  # so that the address keeps its meaning
        return redirect(here(**pinned))
    return page(**_comparison(old, new))


def _version(side: str) -> GraphRevision:
    """Look up one side of a comparison, which is written as GRAPH[@REV] and may have spaces around it."""
    name, _, revision = request.args[side].partition("@")
    if name not in view_cache().store:
        name = name.strip()
    return view_cache().version(name, revision.strip() or None, request.args.get(f"{side}_digest"))


def _comparison(old: GraphRevision, new: GraphRevision) -> dict[str, Any]:
    """Return the template's values for the diff of two revisions.

    If their sizes differ so much that the diff would be slow, the values ask the user to confirm it first.
    """
    cache = view_cache()
    surplus = abs(len(cache.kept(new).view) - len(cache.kept(old).view))
    if surplus > NODES_QUICK_TO_READ and not is_asked_anyway():
        return {"old": old, "new": new, "surplus": surplus}
    whole = cache.diff(old, new)
    shows_all = "all" in request.args
    diff = whole if shows_all else whole.significant
    drawing = diff.draw() if diff else None
    if drawing:
        pictures.send_if_asked(drawing)

    def place_url(place: gstore.Place) -> str:
        """Return the URL of a node or a layer on either side. A function's layers have no picture of their own."""
        side = (old if place.is_old else new).query
        if place.node is not None:
            return link("node", **side, body=body_of(place.function), node=place.node)
        if place.function:
            return link("graph", **side, body=body_of(place.function))
        return link("graph", **side, body=flat_body_of(place.signature), layer=place.layer)

    def node_url(node: gstore.NodeDiff) -> str:
        """Return the URL of a changed node, in the old revision if it was removed and otherwise in the new."""
        function, name = node.origin or (node.function, node.name)
        return place_url(gstore.Place(name, function=function, is_old=node.kind == "removed"))

    sections = diff.sections()
    page = paged(range(sum(len(changes) for _, changes in sections)))
    return {
        "old": old,
        "new": new,
        "diff": diff,
        "shows_all": shows_all,
        "is_same": not whole,
        "picture": pictures.inline(drawing, place_url) if drawing else None,
        "page": page,
        "sections": list(_on_page(sections, page.first - 1, len(page.rows))),
        "node_url": node_url,
    }


def _on_page(sections: Sequence[_Section], skipped: int, count: int) -> Iterator[_Section]:
    """Yield the sections with only `count` changes, after the first `skipped`. No other change is worked out."""
    for title, changes in sections:
        shown = changes[max(skipped, 0) : max(skipped + count, 0)]
        skipped -= len(changes)
        if shown:
            yield title, shown
