"""A graph as a picture of one level, beside its signatures."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from flask import render_template, request

import gstore
from gstore.web import pictures
from gstore.web.paging import whole_number
from gstore.web.subject import Subject
from gstore.web.view_cache import view_cache


class Crumb(NamedTuple):
    """One link in the breadcrumbs above a picture."""

    title: str
    url: str


def graph() -> str:
    """Render the outline of the place that the query names, beside facts about the graph."""
    subject = Subject()
    shown = outline(subject, asked_place())
    is_checked = not subject.is_large and not subject.revision.expired  # a check reads the weights
    findings = view_cache().findings(subject.stored) if is_checked else None
    return render_template("graph.html", subject=subject, findings=findings, **shown)


def asked_place() -> gstore.Place:
    """Return the layer, scope and part that the query names."""
    part = None
    if "part" in request.args:
        start, _, stop = request.args["part"].partition("-")
        part = range(whole_number(start, "part"), whole_number(stop, "part"))
    return gstore.Place(scope=request.args.get("scope"), layer=request.args.get("layer"), part=part)


def outline(subject: Subject, place: gstore.Place, selected: str | None = None) -> dict[str, Any]:
    """Return the template's values for the picture of a place, with its breadcrumbs."""
    drawing = subject.view.outline(place.scope, layer=place.layer, part=place.part)
    pictures.send_if_asked(drawing)

    def link(box: gstore.Place) -> str:
        """Return the URL that a box leads to. A node opens beside this same picture."""
        if box.node is None:
            return subject.link("graph", **_query(box))
        return subject.link("node", node=box.node, beside="outline", **_query(place))

    picture = pictures.inline(drawing, link, selected) if drawing.places else None
    return {"picture": picture, "crumbs": list(crumbs(subject, place))}


def _query(place: gstore.Place) -> dict[str, str | None]:
    """Return the query parameters that name a place."""
    part = None if place.part is None else f"{place.part.start}-{place.part.stop}"
    return {"layer": place.layer, "scope": place.scope, "part": part}


def crumbs(subject: Subject, place: gstore.Place) -> Iterator[Crumb]:
    """Yield the breadcrumbs from the top of the graph down to a place."""
    yield Crumb("All layers" if subject.is_flat else "All nodes", subject.link("graph"))
    if place.layer is not None:
        yield Crumb(place.layer, subject.link("graph", layer=place.layer))
    levels = [] if place.scope is None else place.scope.split("/")
    for depth, level in enumerate(levels, 1):
        scope = "/".join(levels[:depth])
        is_in_the_layers_name = place.layer is not None and f"{place.layer}/".startswith(f"{scope}/")
        if not is_in_the_layers_name:
            yield Crumb(level, subject.link("graph", layer=place.layer, scope=scope))
    if place.part is not None:
        yield Crumb(f"{place.part.start + 1:,} to {place.part.stop:,}", subject.link("graph", **_query(place)))
