"""Listening for browsers."""

import ipaddress
import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from waitress.server import create_server

import gstore
from gstore.web.access import require_token
from gstore.web.app import create_app
from gstore.web.links import link

_USUAL_PORT = 8642
_THREADS = 4
_TOKEN_BYTES = 24


class Listener:
    """The explorer on a bound socket, with its own access token."""

    def __init__(self, store: gstore.Store, host: str, listening: socket.socket) -> None:
        self._socket = listening
        bound, self._port, *_ = listening.getsockname()
        self._address = ipaddress.ip_address(bound)
        self._host = socket.gethostname() if self._address.is_unspecified else host
        self._app = create_app(store, self._is_own_host)
        self._token = secrets.token_hex(_TOKEN_BYTES)
        require_token(self._app, self._token)

    @property
    def is_private(self) -> bool:
        """Whether only this machine can connect."""
        return self._address.is_loopback

    def url_of(self, specs: list[str]) -> str:
        """Return the URL, with the token, of the page for no graph, one GRAPH[@REV], or two."""
        host = f"[{self._host}]" if ":" in self._host else self._host
        origin = f"http://{host}:{self._port}"
        if len(specs) == 2:
            return origin + link("compare", old=specs[0], new=specs[1], token=self._token)
        if specs:
            name, _, revision = specs[0].partition("@")
            return origin + link("graph", g=name, rev=revision or None, token=self._token)
        return origin + link("", token=self._token)

    def _is_own_host(self, name: str) -> bool:
        """Return whether a host name is one that the explorer answers under.

        This stops DNS rebinding, in which another site makes its own name resolve to our address.
        """
        if name in ("localhost", self._host.lower()):
            return True
        with suppress(ValueError):
            address = ipaddress.ip_address(name)
            return address.is_loopback or address == self._address or self._address.is_unspecified
        return False

    def serve(self) -> None:
        """Answer requests until Ctrl-C."""
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that has to wait
        create_server(self._app, sockets=[self._socket], threads=_THREADS, ident="gstore").run()


@contextmanager
def listening(store: gstore.Store, host: str, port: int | None) -> Iterator[Listener]:
    """Bind a socket, and yield a Listener on it for as long as the block lasts."""
    with _bind_socket(host, port) as bound:
        yield Listener(store, host, bound)


def _bind_socket(host: str, port: int | None) -> socket.socket:
    """Return a listening socket, or raise StoreError. With no port, try the usual one and then any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if port is None:
            with suppress(OSError):
                return socket.create_server((host, _USUAL_PORT), family=family)
        return socket.create_server((host, port or 0), family=family)
    except (OSError, TypeError) as error:  # a host that cannot be encoded raises TypeError
        problem = f"cannot listen on port {port or 0} of {host!r}: {getattr(error, 'strerror', None) or error}"
        advice = gstore.Advice("give another --host, or --port 0")
        raise gstore.StoreError.of("unreachable", problem, advice=advice) from None
