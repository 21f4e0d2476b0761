"""One node, in a panel beside its neighbourhood or beside the picture in which it was clicked."""

import math
from typing import Any, NamedTuple, TypeGuard

from flask import render_template, request

import gstore
from gstore.web.pages import picture
from gstore.web.pages.neighbourhood import neighbourhood
from gstore.web.paging import Page, paged
from gstore.web.sorting import sorted_names
from gstore.web.subject import Subject, required

_ROWS_PER_PAGE = 25


class _Attribute(NamedTuple):
    """A row in a table of a node's attributes."""

    key: str
    text: str
    functions: list[str]  # the library functions that the attribute names
    is_internal: bool


class _Edge(NamedTuple):
    """A row in the table of a node's inputs or consumers. `node` is at the other end, and `port` is the output read."""

    node: str
    port: int | None = None
    argument: str = ""
    is_control: bool = False
    detail: str = ""


class _Weight(NamedTuple):
    """A row in the table of the variables and constants that a node reads."""

    name: str
    url: str
    text: str
    parameters: int


def node() -> str:
    """Render the page of one node."""
    subject = Subject()
    found = subject.view[required("node")]
    wants_shapes = not subject.is_large or "shapes" in request.args
    origin = found.origin
    blame = subject.graph.blame(origin.name, subject.revision.number, function=origin.function)
    weights = found.weights
    weights_page = paged(weights, "weights", _ROWS_PER_PAGE)
    attributes = _attributes(found, subject.stored)
    return render_template(
        "node.html",
        subject=subject,
        node=found,
        findings=paged(_findings(subject, found, weights, attributes), "findings", _ROWS_PER_PAGE),
        inputs=_inputs(subject.view, found, wants_shapes),
        weights=weights_page.with_rows(_weight(subject, each) for each in weights_page.rows),
        attributes=attributes,
        outputs=paged(_outputs(found), "outputs", _ROWS_PER_PAGE) if wants_shapes else None,
        blame=paged(list(blame.items()), "fields", _ROWS_PER_PAGE),
        **_consumers(subject.view, found),
        **_picture(subject, found.name),
    )


def _picture(subject: Subject, selected: str) -> dict[str, Any]:
    """Return the template's values for the picture beside the panel."""
    if picture.wants_only_the_panel():
        return {}
    if request.args.get("beside") == "outline":
        return picture.outline(subject, picture.asked_place(), selected)
    return neighbourhood(subject, request.args.get("around", selected), selected)


def _findings(
    subject: Subject,
    found: gstore.Node,
    weights: tuple[gstore.Variable | gstore.Node, ...],
    attributes: list[_Attribute],
) -> list[gstore.Fault]:
    """Return the findings about a node, about the weights that it reads, and in the functions that it names."""
    origins = {found.origin}
    for weight in weights:
        if isinstance(weight, gstore.Variable):
            origins.update(gstore.Origin("", name) for name in weight.nodes)
        else:
            origins.add(weight.origin)
    functions = {found.op, *(name for each in attributes for name in each.functions)}
    return [
        fault
        for fault in subject.findings or ()
        if fault.function in functions or any((fault.function, name) in origins for name in fault.nodes)
    ]


def _inputs(view: gstore.View, found: gstore.Node, with_shapes: bool) -> Page[_Edge]:
    """Return a page of a node's inputs, with their arguments' names and what they read."""
    named = zip(found.regular_fanins, found.input_names, strict=True)
    edges = [_Edge(fanin.node, fanin.port, argument) for fanin, argument in named]
    edges += [_Edge(name, is_control=True) for name in found.controlling_fanins]
    page = paged(edges, "inputs", _ROWS_PER_PAGE)
    if not with_shapes:
        return page
    return page.with_rows(edge._replace(detail=_output(view[edge.node], edge.port)) for edge in page.rows)


def _consumers(view: gstore.View, found: gstore.Node) -> dict[str, Any]:
    """Return the template's values for a node's consumers: their count, and a page of those that the filter lets by."""
    regular, controlled = found.regular_fanouts, found.controlled_fanouts
    ports: dict[str, int | None] = {fanout.node: fanout.port for fanout in reversed(regular)}
    names = dict.fromkeys([*ports, *controlled])
    wanted = request.args.get("consumer", "").strip().casefold()
    shown = sorted_names(name for name in names if wanted in name.casefold())
    page = paged(shown, "consumers", _ROWS_PER_PAGE)
    rows = [_Edge(name, ports.get(name), is_control=name not in ports, detail=view[name].op) for name in page.rows]
    return {"consumers": page.with_rows(rows), "consumer_count": len(names)}


def _outputs(found: gstore.Node) -> list[str]:
    """Return the type and shape of each of a node's outputs, as text."""
    shapes = found.output_shapes
    types = found.output_types or (None,) * len(shapes)
    return [f"{dtype or ''}{shape}" for dtype, shape in zip(types, shapes, strict=False)]


def _output(found: gstore.Node, port: int | None) -> str:
    """Return the type and shape of one output, or "" if the node has no such port."""
    outputs = [] if port is None else _outputs(found)[port:]
    return outputs[0] if outputs else ""


def _weight(subject: Subject, weight: gstore.Variable | gstore.Node) -> _Weight:
    """Return the row for a variable, or for a constant with its value if that is small."""
    if isinstance(weight, gstore.Variable):
        url = subject.link("variable", name=weight.name)
        parameters = weight.size if weight.dtype.is_floating else 0
        return _Weight(weight.name, url, f"{weight.dtype}{weight.shape}", parameters or 0)
    is_in_this_body = subject.view.get(weight.name) == weight
    origin = weight.origin
    url = subject.link("node", node=weight.name) if is_in_this_body else subject.node_link(origin.name, origin.function)
    value = weight.attrs.get("value")
    dims = value.shape.dims if isinstance(value, gstore.Tensor) and value.dtype.is_floating else None
    parameters = math.prod(size or 0 for size in dims) if dims else 0
    return _Weight(weight.name, url, _attribute_texts(weight).get("value", ""), parameters)


def _attribute_texts(found: gstore.Node) -> dict[str, str]:
    """Return each of a node's attributes as text, with the values of a small tensor."""
    values = found.attrs.small_values()
    return {key: f"{summary} {values.get(key, '')}".rstrip() for key, summary in found.attrs.summary().items()}


def _attributes(found: gstore.Node, stored: gstore.View) -> list[_Attribute]:
    """Return a row for each of a node's attributes."""
    attributes = []
    for key, text in _attribute_texts(found).items():
        value = found.attrs[key]  # a tensor's values are not read by this
        items = value if isinstance(value, list) else [value]
        named = [item.name for item in items if _is_function(item, stored)]
        # By TensorFlow's convention, those with a capital follow from the inputs, as T and N do.
        is_internal = key.startswith("_") or key[:1].isupper()
        attributes.append(_Attribute(key, text, named, is_internal))
    return attributes


def _is_function(value: object, stored: gstore.View) -> TypeGuard[gstore.FunctionRef]:
    """Return whether an attribute's value names a function of the library."""
    return isinstance(value, gstore.FunctionRef) and value.name in stored.functions
