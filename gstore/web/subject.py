"""What a page is about: a graph, a revision of it, and one of its bodies."""

from functools import cached_property
from typing import NamedTuple

from flask import abort, redirect, request

import gstore
from gstore.web.links import here, link
from gstore.web.view_cache import view_cache

MAIN = "main"
NODES_QUICK_TO_READ = 50_000
_MODEL = "model"
_SIGNATURE = "signature:"
_FUNCTION = "function:"
_FOR_LOADERS = "__saved_model_"  # starts the keys of the init op and the train op


class BodyChoice(NamedTuple):
    """An entry in the menu of bodies: its value in a URL, and its label."""

    body: str
    label: str


def body_of(function: str) -> str:
    """Return the value of `body=` that names a function, or the main graph for ""."""
    return _FUNCTION + function if function else MAIN


def required(key: str) -> str:
    """Return a query parameter, or end the request with an error if it is absent."""
    if key not in request.args:
        abort(400, f"This address lacks its {key}= part.")
    return request.args[key]


def is_asked_anyway() -> bool:
    """Return whether the user has agreed to wait for a slow job."""
    return "anyway" in request.args


class Subject:
    """The graph, revision and body that the current request is about.

    Without `rev` in the query, the subject and its links follow the head.
    """

    def __init__(self) -> None:
        self.pinned = request.args.get("rev") or None
        self.version = view_cache().version(required("g"), self.pinned)
        self.graph, self.revision = self.version
        if self.pinned not in (None, str(self.revision.number)):  # a tag may move
            abort(redirect(here(rev=self.revision.number)))
        self.stored = view_cache().view(self.version)
        self.notice = ""

    def link(self, page: str, **query: object) -> str:
        """Return the URL of another page on the same subject.

        Another revision may lack this body, so a link to another revision leaves the body out.
        """
        stays_in_revision = query.get("rev", self.revision.number) == self.revision.number
        body = request.args.get("body") if stays_in_revision else None
        return link(page, **{"g": self.graph.name, "rev": self.pinned, "body": body, **query})

    def function_link(self, function: str) -> str:
        """Return the URL of a function's picture."""
        return self.link("graph", body=body_of(function))

    def node_link(self, name: str, function: str = "") -> str:
        """Return the URL of a node in the body that stores it."""
        return self.link("node", body=body_of(function), node=name)

    @cached_property
    def is_large(self) -> bool:
        """Whether a job on the whole graph is too slow to do unasked."""
        return len(self.stored) > NODES_QUICK_TO_READ

    @cached_property
    def signatures(self) -> dict[str, gstore.proto.SignatureDef]:
        """The signatures that clients can call, with `serving_default` first and the rest by key."""
        defined = self.stored.signature_defs
        keys = [key for key in defined if not key.startswith(_FOR_LOADERS)]
        keys.sort(key=lambda key: (key != "serving_default", key))
        return {key: defined[key] for key in keys}

    @cached_property
    def choices(self) -> list[BodyChoice]:
        """The bodies that the user can choose: the flat views, the main graph, and each function."""
        models = [BodyChoice(_SIGNATURE + key, f"Signature {key}") for key in self.signatures]
        if not models:
            models = [BodyChoice(_MODEL, "Model")]
        functions = [BodyChoice(body_of(name), f"Function {name}") for name in self.stored.functions]
        return [*models, BodyChoice(MAIN, "Main graph, as stored"), *functions]

    @cached_property
    def body(self) -> str:
        """The body to show, as a URL names it.

        By default that is the first flat view, if the graph is small and its calls can be inlined, and otherwise the
        main graph.
        """
        if asked := request.args.get("body"):
            return asked
        if self.is_large:
            return MAIN
        model = self.choices[0].body
        try:
            self.view_of(model)
        except (gstore.InvalidGraphError, gstore.StoreError) as error:
            self.notice = f"The main graph is shown, since its calls cannot be inlined: {error.text(for_command=True)}"
            return MAIN
        return model

    @property
    def is_flat(self) -> bool:
        """Whether the body is a flat view, of a signature or of the whole model."""
        return self.body == _MODEL or self.body.startswith(_SIGNATURE)

    @cached_property
    def view(self) -> gstore.View:
        """The view of the body to show."""
        return self.view_of(self.body)

    def view_of(self, body: str) -> gstore.View:
        """Return the view that a value of `body=` names, or end the request with an error if it is malformed."""
        if body.startswith(_SIGNATURE):
            return self.stored.flatten(body.removeprefix(_SIGNATURE))
        if body.startswith(_FUNCTION):
            return self.stored.functions[body.removeprefix(_FUNCTION)]
        if body not in (MAIN, _MODEL):
            abort(400, "The body= part of this address is neither a signature, a function nor the main graph.")
        return self.stored if body == MAIN else self.stored.flatten()
