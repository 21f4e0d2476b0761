"""Going from a page of an old revision to the same thing in the head."""

import re
from contextlib import suppress

from flask import redirect, request
from flask.typing import ResponseReturnValue

import gstore
from gstore.web.links import link
from gstore.web.pages import picture
from gstore.web.subject import Subject, body_of, function_of, required

_TRACE_NUMBER = re.compile(r"_[0-9]+$")  # each export numbers its functions anew
_TABLES = ("layers", "findings", "search", "variables", "log", "revision")
_KEPT_IN_TABLES = ("q", "sort", "plot")


def latest() -> ResponseReturnValue:
    """Redirect to the page that `from=` names, at the head. If the head lacks what it showed, go to the nearest."""
    subject = Subject()
    page = required("from")
    if page in _TABLES:
        kept = {key: request.args.get(key) for key in _KEPT_IN_TABLES}
        return redirect(subject.link(page, **kept))
    if page == "variable":
        variable = required("name")
        is_there = variable in subject.stored.variables
        return redirect(subject.link("variable", name=variable) if is_there else subject.link("variables"))
    name = request.args.get("node")
    for body in _bodies_to_try(subject):
        with suppress(gstore.NotFoundError):
            view = subject.view_of(body)
            if name is None:
                return redirect(subject.link("graph", body=body, **_place_if_there(view)))
            if name in view:
                place = _place_if_there(view) if "beside" in request.args else {}
                beside = "outline" if place else None
                return redirect(subject.link("node", body=body, node=name, beside=beside, **place))
    # A node's history says what became of it.
    return redirect(link("graph", **subject.query) if name is None else subject.link("log", node=name))


def _bodies_to_try(subject: Subject) -> list[str]:
    """Return the body in the address. For a function, add those whose names differ only in the number at the end."""
    stem = _TRACE_NUMBER.sub("", function_of(subject.body))
    renumbered = [name for name in subject.stored.functions if stem and _TRACE_NUMBER.sub("", name) == stem]
    return [subject.body, *map(body_of, renumbered)]


def _place_if_there(view: gstore.View) -> dict[str, str | None]:
    """Return the query parameters of the place in the address, or none if the view lacks that place."""
    place = picture.asked_place()
    try:
        view.outline(place.scope, layer=place.layer, part=place.part)
    except gstore.NotFoundError:
        return {}
    return picture.query_of(place)
