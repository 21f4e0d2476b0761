"""The picture of a node's surroundings."""

from typing import Any

import gstore
from gstore.web import pictures
from gstore.web.pages import picture
from gstore.web.subject import Subject

_BOXES_EASY_TO_READ = 25
_BOXES_WORTH_ANOTHER_HOP = 10


def neighbourhood(subject: Subject, centre: str, selected: str) -> dict[str, Any]:
    """Return the template's values for the picture around a node, with its breadcrumbs."""
    drawing = _draw_around(subject, centre)
    pictures.send_if_asked(drawing)

    def link(box: gstore.Place) -> str:
        """Return the URL that opens a node beside this same picture."""
        return subject.link("node", node=box.node, around=None if box.node == centre else centre)

    _, _, own_name = centre.rpartition("/")
    crumbs = [*picture.crumbs(subject, drawing), picture.Crumb(f"Around {own_name}", subject.link("node", node=centre))]
    return {"picture": pictures.inline(drawing, link, selected), "crumbs": crumbs}


def _draw_around(subject: Subject, name: str) -> gstore.Drawing:
    """Draw a node with as many hops around it as are easy to read, and at most two."""
    drawing = _draw(subject, name, hops=1)
    if drawing is None:
        return subject.view.draw(name, hops=0)
    wider = _draw(subject, name, hops=2) if len(drawing.places) <= _BOXES_WORTH_ANOTHER_HOP else None
    return wider if wider and len(wider.places) <= _BOXES_EASY_TO_READ else drawing


def _draw(subject: Subject, name: str, hops: int) -> gstore.Drawing | None:
    """Draw a node's surroundings with their findings, or return None if they are too large to draw."""
    try:
        return subject.view.draw(name, hops=hops, findings=subject.findings or ())
    except gstore.StoreError as error:
        if error.kind != "limit":
            raise
        return None
