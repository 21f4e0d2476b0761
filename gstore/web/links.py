"""URLs. Names go in the query, where any text is safe: a path would lose slashes and dots."""

from urllib.parse import quote, urlencode

from flask import request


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
