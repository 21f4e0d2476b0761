"""Keeping other users out. A browser gets in with the token in the printed URL, and then holds it in a cookie."""

import re
import secrets
from http import HTTPStatus

from flask import Flask, redirect, render_template, request
from flask.typing import ResponseReturnValue

from gstore.web.links import here


def require_token(app: Flask, token: str) -> None:
    """Refuse every request that has the token neither in its address nor in its cookie."""

    def is_token(given: str) -> bool:
        """Return whether a text is the token, in time that does not give the token away."""
        return secrets.compare_digest(given.encode(), token.encode())

    @app.before_request
    def check_token() -> ResponseReturnValue | None:
        """Refuse a request without the token, and move a token in the address into the cookie."""
        in_address = request.args.get("token", "")
        in_cookie = request.cookies.get(_cookie_name(), "")
        if not is_token(in_address) and not is_token(in_cookie):
            return render_template("locked.html"), HTTPStatus.FORBIDDEN
        if "token" not in request.args:
            return None
        # The redirect takes the token out of the address bar, so that a copied link does not hold it.
        response = redirect(here(token=None))
        # A browser would withhold a Strict cookie after the redirect when it comes from the opening page, a file.
        response.set_cookie(_cookie_name(), token, httponly=True, samesite="Lax")
        return response


def _cookie_name() -> str:
    """Name the cookie after the host and port that the browser uses, since all ports of a host share their cookies."""
    return "gstore-" + re.sub(r"[^A-Za-z0-9]", "-", request.host)
