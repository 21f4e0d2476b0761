"""A graph as a picture of one level, beside its signatures."""

from typing import Any, NamedTuple

from flask import render_template, request

import gstore
from gstore.web import pictures
from gstore.web.paging import whole_number
from gstore.web.subject import Subject

PANEL_HEADER = "Only-Panel"


class Crumb(NamedTuple):
    """One link in the breadcrumbs above a picture."""

    title: str
    url: str


def graph() -> str:
    """Render the outline of the place that the query names, beside facts about the graph."""
    subject = Subject()
    return render_template("graph.html", subject=subject, **outline(subject, asked_place()))


def wants_only_the_panel() -> bool:
    """Return whether the browser has the picture already, and asks for the panel beside it."""
    return PANEL_HEADER in request.headers


def asked_place() -> gstore.Place:
    """Return the layer, scope and part that the query names."""
    part = None
    if "part" in request.args:
        start, _, stop = request.args["part"].partition("-")
        part = range(whole_number(start, "part"), whole_number(stop, "part"))
    return gstore.Place(scope=request.args.get("scope"), layer=request.args.get("layer"), part=part)


def outline(subject: Subject, place: gstore.Place, selected: str | None = None) -> dict[str, Any]:
    """Return the template's values for the picture of a place, with its breadcrumbs."""
    drawing = subject.view.outline(place.scope, layer=place.layer, part=place.part, findings=subject.findings or ())
    pictures.send_if_asked(drawing)

    def link(box: gstore.Place) -> str:
        """Return the URL that a box leads to. A node opens beside this same picture."""
        if box.node is None:
            return subject.link("graph", **query_of(box))
        return subject.link("node", node=box.node, beside="outline", **query_of(place))

    is_drawn = drawing.places and not wants_only_the_panel()
    picture = pictures.inline(drawing, link, selected) if is_drawn else None
    return {"picture": picture, "crumbs": crumbs(subject, drawing)}


def query_of(place: gstore.Place) -> dict[str, str | None]:
    """Return the query parameters that name a place."""
    part = None if place.part is None else f"{place.part.start}-{place.part.stop}"
    return {"layer": place.layer, "scope": place.scope, "part": part}


def crumbs(subject: Subject, drawing: gstore.Drawing) -> list[Crumb]:
    """Return the breadcrumbs from the top of the graph down to a drawing."""
    titles = {gstore.Place(): "All layers" if subject.is_flat else "All nodes", **drawing.breadcrumbs}
    return [Crumb(title, subject.link("graph", **query_of(place))) for place, title in titles.items()]
