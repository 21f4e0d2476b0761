"""A Drawing as SVG inside a page, with boxes that are links."""

from collections.abc import Callable
from xml.etree import ElementTree

from flask import Response, abort, request
from markupsafe import Markup

import gstore

_SVG = "{http://www.w3.org/2000/svg}"
_TOOLTIP = "{http://www.w3.org/1999/xlink}title"


def send_if_asked(drawing: gstore.Drawing) -> None:
    """End the request with the picture as a file, if that is what was asked for."""
    if request.args.get("as") == "svg":
        headers = {"Content-Disposition": "attachment; filename=picture.svg"}
        abort(Response(drawing.svg(), mimetype="image/svg+xml", headers=headers))


def inline(
    drawing: gstore.Drawing, link: Callable[[gstore.Place], str] | None = None, selected: str | None = None
) -> Markup:
    """Return a drawing as SVG markup, with each box linked by `link` and the `selected` node highlighted.

    The SVG is parsed and written anew, so names stay text whatever Graphviz made of them.
    """
    root = ElementTree.fromstring(drawing.svg())
    for element in root.iter():
        element.tag = element.tag.removeprefix(_SVG)
        element.attrib.pop("id", None)
    for group in root.iter("g"):
        title = group.find("title")
        if title is None:
            continue
        group.remove(title)  # an id, which a browser would show as a tooltip
        anchor = group.find("g/a")
        if anchor is None:
            continue
        ElementTree.SubElement(anchor, "title").text = anchor.attrib.pop(_TOOLTIP, "")
        place = drawing.places.get(title.text or "")
        if place and link:
            anchor.set("href", link(place))
        if place and selected is not None and place.node == selected:
            group.set("class", "node focus")
    return Markup(ElementTree.tostring(root, encoding="unicode"))
