"""Finding nodes by name, op or pattern."""

from typing import NamedTuple

from flask import abort, render_template, request

import gstore
from gstore.web.paging import enough_for_page, paged
from gstore.web.subject import Subject

_WAYS = ("name", "op", "pattern")


class _Hit(NamedTuple):
    """A node that was found, with the URL of its page."""

    node: gstore.Node
    url: str


def search() -> str:
    """Render the search form, and the nodes that its query finds."""
    subject = Subject()
    text = request.args.get("q", "").strip()
    way = request.args.get("by", "name")
    if way not in _WAYS:
        abort(400, "The by= part of this address is neither name, op nor pattern.")
    found: list[gstore.Node] = []
    remark = ""
    try:
        if text and way == "pattern":
            matches = subject.view.match(text)
            found = [match.root for match in matches[: enough_for_page()]]
            remark = matches.nearest_miss or ""
        elif text:
            found = _find(subject.view, text, by_op=way == "op")
    except (gstore.FormatError, gstore.StoreError) as error:  # a half-typed pattern is no failure
        if error.kind not in ("bad_pattern", "limit"):
            raise
        remark = error.text(for_command=True)
    nodes = paged(found, is_whole=False)
    hits = [_Hit(node, _url(subject, node)) for node in nodes.rows]
    return render_template(
        "search.html", subject=subject, text=text, way=way, ways=_WAYS, nodes=nodes, hits=hits, remark=remark
    )


def _find(view: gstore.View, text: str, by_op: bool) -> list[gstore.Node]:
    """Find nodes by name or op in all bodies, ignoring case. Text without a `*` may be anywhere in the value."""
    pattern = text if "*" in text else f"*{text}*"
    name, op = (None, pattern) if by_op else (pattern, None)
    return view.find(name, op=op, all_functions=True, ignore_case=True, limit=enough_for_page())


def _url(subject: Subject, node: gstore.Node) -> str:
    """Return the URL of a found node, in the current body if it is there and otherwise where it is stored."""
    is_in_this_body = subject.view.get(node.name) == node
    if is_in_this_body:
        return subject.link("node", node=node.name)
    return subject.node_link(node.origin.name, node.origin.function)
