"""The Flask application: its pages, its security headers, and its error pages."""

from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from flask import Flask, Response, abort, render_template, request, send_from_directory
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

import gstore
from gstore.web import wording
from gstore.web.links import digest_of, here, link, source_link
from gstore.web.pages import changes, download, graphs, history, latest, node, picture, search, tables, variables
from gstore.web.view_cache import ViewCache, view_cache

_PAGES: dict[str, Callable[[], ResponseReturnValue]] = {
    "/": graphs.graphs,
    "/graph": picture.graph,
    "/node": node.node,
    "/layers": tables.layers,
    "/findings": tables.findings,
    "/search": search.search,
    "/variables": variables.variables,
    "/variable": variables.variable,
    "/log": history.log,
    "/revision": changes.revision,
    "/compare": changes.compare,
    "/latest": latest.latest,
    "/download": download.download,
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Vary": picture.PANEL_HEADER,
}
# Flask would ask the system, and on Windows other programs often register .js as text/plain.
_STATIC_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ADVICE = {
    HTTPStatus.NOT_FOUND: "It may have been renamed or removed.",
    HTTPStatus.BAD_REQUEST: "Go back and correct what was asked for.",
    HTTPStatus.METHOD_NOT_ALLOWED: "The explorer only reads. Edit with the gstore command, or in Python.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "The graph's findings may say more, and its main graph can still be shown.",
    HTTPStatus.SERVICE_UNAVAILABLE: "Reload to try again. If the store was replaced, start gstore explore anew.",
    HTTPStatus.INTERNAL_SERVER_ERROR: "This is a fault in gstore. The terminal that runs it has the details.",
}
_ADVICE_BY_KIND = dict.fromkeys(["expired", "weights_unavailable"], "Its nodes and its history can still be shown.")
_STATUSES_WITH_GRAPH_LINKS = (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)


def create_app(store: gstore.Store, is_own_host: Callable[[str], bool]) -> Flask:
    """Make the application. It lets anyone in until `access.require_token` is applied to it."""
    app = Flask(__name__, static_folder=None)
    app.jinja_options = {"finalize": wording.visible, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals.update(link=link, here=here, source_link=source_link)
    app.jinja_env.filters.update(wording.FILTERS, digest_of=digest_of)
    app.extensions["gstore"] = ViewCache(store)
    for path, page in _PAGES.items():
        app.add_url_rule(path, view_func=page)
    app.add_url_rule("/static/<name>", view_func=_static_file)
    app.register_error_handler(gstore.Error, _gstore_error_page)
    app.register_error_handler(HTTPException, _http_error_page)

    @app.before_request
    def refuse_foreign_hosts() -> None:
        """Refuse a request whose Host header is not one of the explorer's own names."""
        if not is_own_host(_host_name()):
            abort(400, "The explorer answers only under the address that it printed when it started.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        """Add the security and caching headers to a response."""
        response.headers.update(_HEADERS)
        return response

    return app


def _static_file(name: str) -> Response:
    """Serve a style sheet, script or icon with its fixed content type."""
    content_type = _STATIC_TYPES.get(PurePosixPath(name).suffix)
    if content_type is None:
        abort(HTTPStatus.NOT_FOUND)
    return send_from_directory("static", name, mimetype=content_type)


def _host_name() -> str:
    """Return the host name in the request's Host header, or "" if it is malformed."""
    try:
        return urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
    except ValueError:
        return ""


def _gstore_error_page(error: gstore.Error) -> ResponseReturnValue:
    """Return the error page for an error of the library, with the HTTP status that fits its class."""
    if isinstance(error, gstore.NotFoundError):
        status = HTTPStatus.NOT_FOUND
    elif isinstance(error, gstore.FormatError):
        status = HTTPStatus.BAD_REQUEST
    elif isinstance(error, gstore.StoreError) and error.kind != "limit":
        status = HTTPStatus.SERVICE_UNAVAILABLE
    else:
        status = HTTPStatus.UNPROCESSABLE_ENTITY
    return _error_page(status, wording.sentence(error), _ADVICE_BY_KIND.get(error.kind))


def _http_error_page(error: HTTPException) -> ResponseReturnValue:
    """Return the error page for an HTTP error that Flask or a page has raised."""
    status = HTTPStatus(error.code or HTTPStatus.INTERNAL_SERVER_ERROR)
    if status == HTTPStatus.NOT_FOUND:
        return _error_page(status, "There is no such page.")
    return _error_page(status, error.description or "")


def _error_page(status: HTTPStatus, problem: str, advice: str | None = None) -> ResponseReturnValue:
    """Render an error page, with advice and with links to the graph where those may help."""
    graph = _asked_graph() if advice or status in _STATUSES_WITH_GRAPH_LINKS else None
    advice = advice or _ADVICE.get(status, "")
    page = render_template("error.html", status=status, problem=problem, advice=advice, graph=graph)
    return page, status


def _asked_graph() -> str | None:
    """Return the name of the graph in the address, or None if the store lacks it."""
    name = request.args.get("g")
    with suppress(gstore.Error):
        return name if name in view_cache().store else None
    return None
