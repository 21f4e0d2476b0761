"""What a page is about: a graph, a revision of it, and one of its bodies."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from flask import abort, make_response, redirect, render_template, request

import gstore
from gstore.web.links import here, link
from gstore.web.view_cache import view_cache

T = TypeVar("T")
MAIN = "main"
NODES_QUICK_TO_READ = 50_000
_BYTES_QUICK_TO_READ = 256 * 2**20
_MODEL = "model"
_SIGNATURE = "signature:"
_FUNCTION = "function:"
_PAGES_OF_A_BODY = ("graph", "node")
_FINDINGS = "findings"
_FAILED_CHECK = "failed check"
_FOR_LOADERS = "__saved_model_"  # starts the keys of the init op and the train op


class BodyChoice(NamedTuple):
    """An entry in the menu of bodies: its value in a URL, and its label."""

    body: str
    label: str


def body_of(function: str) -> str:
    """Return the value of `body=` that names a function, or the main graph for ""."""
    return _FUNCTION + function if function else MAIN


def function_of(body: str) -> str:
    """Return the function that a value of `body=` names, or "" for any other body."""
    return body.removeprefix(_FUNCTION) if body.startswith(_FUNCTION) else ""


def flat_body_of(signature: str | None) -> str:
    """Return the value of `body=` that names the flat view of a signature, or of a whole model for None."""
    return _MODEL if signature is None else _SIGNATURE + signature


def required(key: str) -> str:
    """Return a query parameter, or end the request with an error if it is absent."""
    if key not in request.args:
        abort(400, f"This address lacks its {key}= part.")
    return request.args[key]


def may_be_about_weights(error: gstore.Error) -> bool:
    """Return whether an error may mean only that some weights cannot be read, so that the nodes can still be shown."""
    return error.kind in ("weights_unavailable", "damaged", "expired")


def is_asked_anyway() -> bool:
    """Return whether the user has agreed to wait for a slow job."""
    return "anyway" in request.args


class Subject:
    """The graph, revision and body that the current request is about.

    Without `rev` in the query, the subject and its links follow the head. With it, the address gets the revision's
    digest too, so that it never shows another model.
    """

    def __init__(self) -> None:
        self.is_pinned = bool(request.args.get("rev"))
        digest = request.args.get("digest") if self.is_pinned else None
        self.version = view_cache().version(required("g"), request.args.get("rev") or None, digest)
        self.graph, self.revision = self.version
        self.query = self.version.query if self.is_pinned else {"g": self.graph.name}
        if any(request.args.get(key) != str(value) for key, value in self.query.items()):  # a tag may move
            abort(redirect(here(**self.query)))
        self._kept = view_cache().kept(self.version)
        self.stored = self._kept.view
        self.notice = ""

    def link(self, page: str, **query: object) -> str:
        """Return the URL of another page on the same revision. Only pictures stay in the same body."""
        body = request.args.get("body") if page in _PAGES_OF_A_BODY else None
        return link(page, **{**self.query, "body": body, **query})

    def revision_link(self, page: str, revision: gstore.Revision) -> str:
        """Return the URL of a page on another revision of the graph."""
        return link(page, **self.version._replace(revision=revision).query)

    def tab_link(self, page: str) -> str:
        """Return the URL of a tab. The picture and the layers stay with a signature, but no tab with a function."""
        body = request.args.get("body", "")
        keeps_body = page in ("graph", "layers") and body.startswith(_SIGNATURE)
        return self.link(page, body=body if keeps_body else None)

    def function_link(self, function: str) -> str:
        """Return the URL of a function's picture."""
        return self.link("graph", body=body_of(function))

    def node_link(self, name: str, function: str = "") -> str:
        """Return the URL of a node in the body that stores it."""
        return self.link("node", body=body_of(function), node=name)

    def tensor_link(self, signature: str, side: str, key: str) -> str:
        """Return the URL of the node behind an "input" or an "output" of a signature, in its flat view if possible."""
        body = flat_body_of(signature)
        flat = self._flat_view_or_error(body) if body in self.usual_bodies else None
        view = flat if isinstance(flat, gstore.View) else self.stored
        defined = view.signature_defs[signature]
        info = (defined.inputs if side == "input" else defined.outputs)[key]
        name, _, _ = info.name.partition(":")
        if name not in view:  # a composite tensor has several nodes
            return self.link("graph", body=body)
        return self.link("node", body=MAIN if view == self.stored else body, node=name)

    @cached_property
    def is_large(self) -> bool:
        """Whether a job on the whole graph is too slow to do unasked."""
        return len(self.stored) > NODES_QUICK_TO_READ

    @cached_property
    def has_many_weights(self) -> bool:
        """Whether reading all the variables is too slow to do unasked."""
        return sum(each.nbytes or 0 for each in self.stored.variables.values()) > _BYTES_QUICK_TO_READ

    def result(self, key: Hashable, work: Callable[[], T], *, is_slow: bool) -> T | None:
        """Return the result of a job, which is done only once. A slow job gives None until the user asks for it."""
        results = self._kept.results
        if key not in results and (not is_slow or is_asked_anyway()):
            results[key] = work()
        return results.get(key)

    def confirmed(self, key: Hashable, work: Callable[[], T], job: str) -> T:
        """Return the result of a job that reads every node. For a large graph, end the request and ask first."""
        found = self.result(key, work, is_slow=self.is_large)
        if found is None:
            abort(make_response(render_template("slow.html", subject=self, job=job)))
        return found

    def check(self) -> list[gstore.Fault]:
        """Return the revision's findings, after asking first if the graph is large."""
        return self.confirmed(_FINDINGS, self.stored.check, "Checking it")

    @property
    def findings(self) -> list[gstore.Fault] | None:
        """The revision's findings, or None if a check would be slow and was not asked for, or lacks the weights."""
        if self.revision.expired:
            return None
        results = self._kept.results
        if _FINDINGS not in results and not (self.has_failed_check or self.is_large or self.has_many_weights):
            try:
                self.check()
            except gstore.Error as error:
                if not may_be_about_weights(error):
                    raise
                results[_FAILED_CHECK] = True  # so that not every click waits for a bucket that does not answer
        return results.get(_FINDINGS)

    @property
    def has_failed_check(self) -> bool:
        """Whether a check could not read the weights. Only the page of findings tries again."""
        return _FAILED_CHECK in self._kept.results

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
        models = [BodyChoice(flat_body_of(key), f"Signature {key}") for key in self.signatures]
        if not models:
            models = [BodyChoice(_MODEL, "Model")]
        functions = [BodyChoice(body_of(name), f"Function {name}") for name in self.stored.functions]
        return [*models, BodyChoice(MAIN, "Main graph, as stored"), *functions]

    @cached_property
    def body(self) -> str:
        """The body to show, as a URL names it."""
        return request.args.get("body") or self.usual_bodies[0]

    @cached_property
    def usual_bodies(self) -> list[str]:
        """The flat views, if the graph is small and its calls can be inlined, and otherwise the main graph."""
        if self.is_large:
            return [MAIN]
        bodies = [flat_body_of(key) for key in self.signatures] or [_MODEL]
        first = self._flat_view_or_error(bodies[0])
        if isinstance(first, gstore.Error):
            self.notice = f"The main graph is shown, since its calls cannot be inlined: {first.text(for_command=True)}"
            return [MAIN]
        return bodies

    def usual_views(self) -> Iterator[tuple[str, gstore.View]]:
        """Yield each of the usual bodies with its view, apart from any further signature that cannot be inlined."""
        for body in self.usual_bodies:
            view = self._flat_view_or_error(body)
            if isinstance(view, gstore.View):
                yield body, view

    def _flat_view_or_error(self, body: str) -> gstore.View | gstore.Error:
        """Return a body's view, or the reason why its calls cannot be inlined. A failure of the store is raised."""
        try:
            return self.view_of(body)
        except (gstore.InvalidGraphError, gstore.StoreError) as error:
            if isinstance(error, gstore.StoreError) and error.kind != "limit":
                raise
            return error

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
        if body == MAIN:
            return self.stored
        if body.startswith(_FUNCTION):
            return self.stored.functions[body.removeprefix(_FUNCTION)]
        if body != _MODEL and not body.startswith(_SIGNATURE):
            abort(400, "The body= part of this address is neither a signature, a function nor the main graph.")
        signature = None if body == _MODEL else body.removeprefix(_SIGNATURE)
        return self.confirmed(body, partial(self.stored.flatten, signature), "Working out its layers")
