"""URLs. Names go in the query, where any text is safe: a path would lose slashes and dots."""

from urllib.parse import quote, urlencode

from flask import request

import gstore
from gstore.web.view_cache import view_cache


def link(page: str, /, **query: object) -> str:
    """Return the URL of a page with this query. Values that are None are left out.

    >>> link("node", g="a#b", node="x/50%", rev=None)
    '/node?g=a%23b&node=x/50%25'
    """
    given = {key: value for key, value in query.items() if value is not None}
    return f"/{page}?{urlencode(given, safe='/:@', quote_via=quote)}".removesuffix("?")


def here(**changes: object) -> str:
    """Return the URL of the current page, with these changes to its query."""
    return link(request.path.removeprefix("/"), **{**request.args.to_dict(), **changes})


def source_link(source: str, digest: str = "") -> str | None:
    """Return the URL of a revision that the log names as GRAPH@REV, or None if the store no longer has it."""
    name, _, number = source.rpartition("@")
    found = view_cache().version_if_there(name, number, digest)
    return found and link("revision", **found.query)


def digest_of(entry: gstore.Revision, source: str) -> str:
    """Return the digest that a log entry notes for another graph's revision, or "" if it notes none."""
    for edit in entry.edits:
        if f"{edit.get('graph')}@{edit.get('revision')}" == source:
            return str(edit.get("digest", ""))
        for credit in edit.get("credits", ()):
            if credit.get("source") == source:
                return str(credit.get("digest", ""))
    return ""
