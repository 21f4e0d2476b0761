"""One node, in a panel beside its neighbourhood or beside the outline in which it was clicked."""

from typing import Any, NamedTuple, TypeGuard

from flask import render_template, request

import gstore
from gstore.web import pictures
from gstore.web.pages import picture
from gstore.web.paging import paged
from gstore.web.subject import Subject, required

_EDGES_PER_PAGE = 25


class _Attribute(NamedTuple):
    """A row in the table of a node's attributes."""

    key: str
    text: str
    functions: list[str]  # the library functions that the attribute names


class _Neighbour(NamedTuple):
    """An entry in the list of a node's inputs or consumers."""

    name: str
    port: int | None = None
    is_control: bool = False


def node() -> str:
    """Render the page of one node."""
    subject = Subject()
    found = subject.view[required("node")]
    if request.args.get("beside") == "outline":
        shown = picture.outline(subject, picture.asked_place(), found.name)
    else:
        shown = _neighbourhood(subject, found)
    inputs = [_Neighbour(each.node, each.port) for each in found.regular_fanins]
    inputs += [_Neighbour(name, is_control=True) for name in found.controlling_fanins]
    consumers = [_Neighbour(each.node, each.port) for each in found.regular_fanouts]
    consumers += [_Neighbour(name, is_control=True) for name in found.controlled_fanouts]
    origin = found.origin
    wants_shapes = not subject.is_large or "shapes" in request.args
    return render_template(
        "node.html",
        subject=subject,
        node=found,
        is_a_call=found.op in subject.stored.functions,
        outputs=paged(_outputs(found), "outputs", _EDGES_PER_PAGE) if wants_shapes else None,
        attributes=_attributes(found, subject.stored),
        inputs=paged(inputs, "inputs", _EDGES_PER_PAGE),
        consumers=paged(consumers, "consumers", _EDGES_PER_PAGE),
        blame=paged(list(_blame(subject, origin).items()), "fields", _EDGES_PER_PAGE),
        **shown,
    )


def _neighbourhood(subject: Subject, found: gstore.Node) -> dict[str, Any]:
    """Return the template's values for the picture around a node, with its breadcrumbs."""
    scope, slash, _ = found.name.rpartition("/")
    crumbs = list(picture.crumbs(subject, gstore.Place(scope=scope if slash else None)))
    crumbs.append(picture.Crumb("Neighbourhood", subject.link("node", node=found.name)))
    drawing = _draw_around(subject.view, found.name)
    pictures.send_if_asked(drawing)
    return {"picture": pictures.inline(drawing, lambda box: subject.link("node", node=box.node)), "crumbs": crumbs}


def _draw_around(view: gstore.View, name: str) -> gstore.Drawing:
    """Draw a node with as many hops around it as are easy to read, and at most two."""
    for hops in (2, 1):
        try:
            drawing = view.draw(name, hops=hops)
        except gstore.StoreError as error:
            if error.kind != "limit":
                raise
        else:
            if hops == 1 or len(drawing.places) <= _EDGES_PER_PAGE:
                return drawing
    return view.draw(name, hops=0)


def _outputs(found: gstore.Node) -> list[str]:
    """Return the type and shape of each of a node's outputs, as text."""
    shapes = found.output_shapes
    types = found.output_types or (None,) * len(shapes)
    return [f"{dtype or ''}{shape}" for dtype, shape in zip(types, shapes, strict=False)]


def _attributes(found: gstore.Node, stored: gstore.View) -> list[_Attribute]:
    """Return a row for each of a node's attributes."""
    values = found.attrs.small_values()
    attributes = []
    for key, summary in found.attrs.summary().items():
        value = found.attrs[key]  # a tensor's values are not read by this
        items = value if isinstance(value, list) else [value]
        named = [item.name for item in items if _is_function(item, stored)]
        attributes.append(_Attribute(key, f"{summary} {values.get(key, '')}".rstrip(), named))
    return attributes


def _is_function(value: object, stored: gstore.View) -> TypeGuard[gstore.FunctionRef]:
    """Return whether an attribute's value names a function of the library."""
    return isinstance(value, gstore.FunctionRef) and value.name in stored.functions


def _blame(subject: Subject, origin: gstore.Origin) -> dict[str, gstore.Blame]:
    """Return the revision that last set each field of a stored node."""
    return subject.graph.blame(origin.name, subject.revision.number, function=origin.function)
