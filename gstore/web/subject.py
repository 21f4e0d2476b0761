"""What a page is about: a graph, a revision of it, and one of its bodies."""

from functools import cached_property
from typing import NamedTuple

from flask import abort, redirect, request

import gstore
from gstore.web.links import here, link
from gstore.web.view_cache import shelf

MAIN = "main"
NODES_QUICK_TO_READ = 50_000
_MODEL = "model"
_SIGNATURE = "signature:"
_FUNCTION = "function:"
_FOR_LOADERS = "__saved_model_"  # starts the keys of the init op and the train op


class BodyChoice(NamedTuple):
    body: str
    label: str


def body_of(function: str) -> str:
    """How a URL names a function, or for "" the main graph."""
    return _FUNCTION + function if function else MAIN


def required(key: str) -> str:
    if key not in request.args:
        abort(400, f"This address lacks its {key}= part.")
    return request.args[key]


def is_asked_anyway() -> bool:
    """Whether the user has agreed to wait for a slow job."""
    return "anyway" in request.args


class Subject:
    """Without `rev` in the query, it and its links follow the head."""

    def __init__(self) -> None:
        self.pinned = request.args.get("rev") or None
        self.version = shelf().version(required("g"), self.pinned)
        self.graph, self.revision = self.version
        if self.pinned not in (None, str(self.revision.number)):  # a tag may move
            abort(redirect(here(rev=self.revision.number)))
        self.stored = shelf().view(self.version)
        self.notice = ""

    def link(self, page: str, **query: object) -> str:
        """To another page on the same subject. Another revision may lack this body, so a link to one leaves it."""
        stays_in_revision = query.get("rev", self.revision.number) == self.revision.number
        body = request.args.get("body") if stays_in_revision else None
        return link(page, **{"g": self.graph.name, "rev": self.pinned, "body": body, **query})

    def function_link(self, function: str) -> str:
        return self.link("graph", body=body_of(function))

    def node_link(self, name: str, function: str = "") -> str:
        """To a node as it is stored."""
        return self.link("node", body=body_of(function), node=name)

    @cached_property
    def is_large(self) -> bool:
        """Whether a job on all of it is too slow to do unasked."""
        return len(self.stored) > NODES_QUICK_TO_READ

    @cached_property
    def signatures(self) -> dict[str, gstore.proto.SignatureDef]:
        served = {key: each for key, each in self.stored.signature_defs.items() if not key.startswith(_FOR_LOADERS)}
        return dict(sorted(served.items(), key=lambda item: (item[0] != "serving_default", item[0])))

    @cached_property
    def choices(self) -> list[BodyChoice]:
        models = [BodyChoice(_SIGNATURE + key, f"Signature {key}") for key in self.signatures] or [
            BodyChoice(_MODEL, "Model")
        ]
        functions = [BodyChoice(body_of(name), f"Function {name}") for name in self.stored.functions]
        return [*models, BodyChoice(MAIN, "Main graph, as stored"), *functions]

    @cached_property
    def body(self) -> str:
        """By default that is the model, if it is small and its calls can be inlined."""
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
        return self.body == _MODEL or self.body.startswith(_SIGNATURE)

    @cached_property
    def view(self) -> gstore.View:
        return self.view_of(self.body)

    def view_of(self, body: str) -> gstore.View:
        if body.startswith(_SIGNATURE):
            return self.stored.flatten(body.removeprefix(_SIGNATURE))
        if body.startswith(_FUNCTION):
            return self.stored.functions[body.removeprefix(_FUNCTION)]
        if body not in (MAIN, _MODEL):
            abort(400, "The body= part of this address is neither a signature, a function nor the main graph.")
        return self.stored if body == MAIN else self.stored.flatten()
