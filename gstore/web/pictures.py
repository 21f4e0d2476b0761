"""A Drawing as SVG inside a page, with boxes that are links."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from flask import Response, abort, request
from markupsafe import Markup

import gstore

_SVG = "{http://www.w3.org/2000/svg}"
_TOOLTIP = "{http://www.w3.org/1999/xlink}title"
_LEGEND = {
    "linear": "linear",
    "activation": "activation",
    "normalization": "normalization",
    "pooling": "pooling, reduction",
    "arithmetic": "arithmetic",
    "shape": "shape",
    "control": "control flow",
    "plain": "other",
    "scope": "group",
    "added": "added",
    "removed": "removed",
    "changed": "changed",
    "error": "error",
    "warning": "warning",
}


class InlinePicture(NamedTuple):
    """A picture's SVG, the label of each style in it, and the key under which a browser remembers its zoom."""

    svg: Markup
    legend: dict[str, str]
    key: str


def send_if_asked(drawing: gstore.Drawing) -> None:
    """End the request with the picture as a file, if that is what was asked for."""
    if request.args.get("as") == "svg":
        headers = {"Content-Disposition": "attachment; filename=picture.svg"}
        abort(Response(drawing.svg(), mimetype="image/svg+xml", headers=headers))


def inline(drawing: gstore.Drawing, link: Callable[[gstore.Place], str], selected: str | None = None) -> InlinePicture:
    """Return a drawing as SVG markup, with each box linked by `link` and the `selected` node highlighted.

    The SVG is parsed and written anew, so names stay text whatever Graphviz made of them.
    """
    root = ElementTree.fromstring(drawing.svg())
    for element in root.iter():
        element.tag = element.tag.removeprefix(_SVG)
        element.attrib.pop("id", None)
    styles: set[str] = set()
    for group in root.iter("g"):
        title = group.find("title")
        if title is None:
            continue
        group.remove(title)  # an id, which a browser would show as a tooltip
        anchor = group.find("g/a")
        if anchor is None:
            continue
        ElementTree.SubElement(anchor, "title").text = anchor.attrib.pop(_TOOLTIP, "")
        styles.update(group.attrib["class"].split())
        place = drawing.places.get(title.text or "")
        if place:
            anchor.set("href", link(place))
        if place and place.node is not None:
            anchor.set("data-node", quote(place.node))  # an attribute cannot hold every character
            if place.node == selected:
                group.attrib["class"] += " selected"
    legend = {style: label for style, label in _LEGEND.items() if style in styles}
    key = hashlib.sha256(drawing.dot.encode()).hexdigest()
    return InlinePicture(Markup(ElementTree.tostring(root, encoding="unicode")), legend, key)
