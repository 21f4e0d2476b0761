"""One search for nodes, ops, variables, signature keys and patterns."""

import fnmatch
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from flask import render_template, request

import gstore
from gstore.web.paging import Page, enough_for_page, paged
from gstore.web.subject import Subject, flat_body_of, is_asked_anyway

_HITS_PER_PAGE = 25
_STEPS_QUICK_TO_MATCH = 20_000
_AS_AN_INPUT = re.compile(r"^\^|:[0-9]+$")  # as in "^x" and "x:0"


class _Hit(NamedTuple):
    """Something that was found, with the URL of its page, what it is, and where."""

    name: str
    url: str
    detail: str
    place: str = ""


class _PatternSearch(NamedTuple):
    """The roots of a pattern's matches, or why there are none. A stopped search goes on if it is asked to."""

    hits: Page[_Hit]
    remark: str = ""
    is_stopped: bool = False


def search() -> str:
    """Render the search form, and everything that its text finds, in groups."""
    subject = Subject()
    text = request.args.get("q", "").strip()
    groups: dict[str, Page[_Hit]] = {}
    pattern = None
    if text:
        glob = f"*{_AS_AN_INPUT.sub('', text) or text}*"
        if "(" in text or "|" in text:
            pattern = _matches(subject, text)
            groups["Pattern"] = pattern.hits
        groups |= {
            "Signature keys": paged(list(_signature_keys(subject, glob)), "keys", _HITS_PER_PAGE),
            "Ops": _found(subject, "ops", op=glob),
            "Nodes": _found(subject, "nodes", name=glob),
            "Variables": paged(list(_variables(subject, glob)), "variables", _HITS_PER_PAGE),
        }
    with_hits = {title: hits for title, hits in groups.items() if hits.rows}
    return render_template("search.html", subject=subject, text=text, groups=with_hits, pattern=pattern)


def _fits(glob: str) -> Callable[[str], object]:
    """Return a test of whether a text fits a pattern as `View.find` reads it, in either case."""
    return re.compile(fnmatch.translate(glob.replace("[", "[[]")), re.IGNORECASE).match


def _signature_keys(subject: Subject, glob: str) -> Iterator[_Hit]:
    """Yield the signatures, inputs and outputs whose keys fit."""
    fits = _fits(glob)
    for key, signature in subject.signatures.items():
        if fits(key):
            yield _Hit(key, subject.link("graph", body=flat_body_of(key)), "signature")
        for side, tensors in (("input", signature.inputs), ("output", signature.outputs)):
            for name in sorted(filter(fits, tensors)):
                yield _Hit(name, subject.tensor_link(key, side, name), side, f"signature {key}")


def _variables(subject: Subject, glob: str) -> Iterator[_Hit]:
    """Yield the variables whose names or checkpoint keys fit."""
    fits = _fits(glob)
    for variable in subject.stored.variables.values():
        # Every key of TensorFlow 2 has the same ending, which would fit too much.
        key = (variable.key or "").removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
        if fits(variable.name) or fits(key) or glob.strip("*") == variable.key:
            url = subject.link("variable", name=variable.name)
            yield _Hit(variable.name, url, f"{variable.dtype}{variable.shape}")


def _found(subject: Subject, key: str, name: str | None = None, op: str | None = None) -> Page[_Hit]:
    """Return a page of the nodes whose name or op fits."""

    def find(view: gstore.View, limit: int) -> list[gstore.Node]:
        """Find the first nodes in a view and its functions."""
        return view.find(name, op=op, all_functions=True, ignore_case=True, limit=limit)

    return _node_hits(subject, key, find)


def _matches(subject: Subject, pattern: str) -> _PatternSearch:
    """Search for a pattern. In a large graph, a long search is stopped unless the user has agreed to wait."""
    budget = _STEPS_QUICK_TO_MATCH if subject.is_large and not is_asked_anyway() else None
    results: list[gstore.Matches] = []

    def find(view: gstore.View, limit: int) -> list[gstore.Node]:
        """Find the first roots in a view and its functions."""
        results.append(view.match(pattern, limit=limit, budget=budget))
        return [match.root for match in results[-1]]

    try:
        hits = _node_hits(subject, "matches", find)
        return _PatternSearch(hits, "" if hits.rows else results[0].nearest_miss or "")
    except (gstore.FormatError, gstore.StoreError) as error:  # a half-typed pattern is no failure
        if error.kind not in ("bad_pattern", "limit"):
            raise
        is_stopped = error.kind == "limit" and budget is not None
        return _PatternSearch(paged([]), error.text(for_command=True), is_stopped)


def _node_hits(subject: Subject, key: str, find: Callable[[gstore.View, int], list[gstore.Node]]) -> Page[_Hit]:
    """Return a page of nodes: first those that the picture shows, then the others that the graph stores."""
    enough = enough_for_page(key, _HITS_PER_PAGE)
    shown = subject.view_of(subject.usual_bodies[0])
    nodes = find(shown, enough)
    if len(nodes) < enough and shown != subject.stored:
        listed = {node.origin for node in nodes}
        nodes += [node for node in find(subject.stored, enough + len(listed)) if node.origin not in listed]
    page = paged(nodes, key, _HITS_PER_PAGE, is_whole=False)
    return page.with_rows(_node_hit(subject, shown, node) for node in page.rows)


def _node_hit(subject: Subject, shown: gstore.View, node: gstore.Node) -> _Hit:
    """Return the hit for a node. It leads to the view that the picture shows, or else to where the node is stored."""
    if shown.get(node.name) == node:
        return _Hit(node.name, subject.link("node", body=None, node=node.name), node.op)
    function, name = node.origin
    return _Hit(name, subject.node_link(name, function), node.op, f"function {function}" if function else "main graph")
