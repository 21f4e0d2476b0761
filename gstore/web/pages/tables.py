"""The tables of a model's layers and of what `check` finds."""

from collections.abc import Callable
from typing import Any

from flask import render_template

import gstore
from gstore.web.paging import paged
from gstore.web.sorting import in_asked_order, name_key, shape_key
from gstore.web.subject import MAIN, Subject

_SORT_KEYS: dict[str, Callable[[gstore.Layer], Any]] = {
    "layer": lambda layer: name_key(layer.name),
    "ops": lambda layer: layer.ops,
    "output": lambda layer: list(map(shape_key, layer.output_shapes)),
    "parameters": lambda layer: layer.parameters,
    "multiply-adds": lambda layer: layer.multiply_adds or 0,
}


def layers() -> str:
    """Render the table of layers, with their parameters and multiply-adds."""
    subject = Subject()
    body = subject.choices[0].body if subject.body == MAIN else subject.body
    found = subject.confirmed(("layers", body), lambda: subject.view_of(body).layers(), "Working out its layers")
    return render_template(
        "layers.html",
        subject=subject,
        body=body,
        layers=paged(in_asked_order(found, _SORT_KEYS)),
        parameters=sum(layer.parameters for layer in found),
        work=sum(layer.multiply_adds or 0 for layer in found),
        unknown=sum(layer.multiply_adds is None for layer in found),
    )


def findings() -> str:
    """Render the table of what `check` finds. A check reads the weights, so an expired revision has none."""
    subject = Subject()
    found = [] if subject.revision.expired else subject.check()
    return render_template("findings.html", subject=subject, findings=paged(found))
