"""Reaching a URL through fsspec, which also finds the credentials and does the retries. No message shows a secret."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from gstore.core.errors import Advice, Error, StoreError

_URL = re.compile(r"(\w[\w+.-]*::)*[A-Za-z][\w+.-]+://")  # fsspec chains file systems with "::"
# A token may stand as the user, and a password may hold a slash. Digits between a colon and a slash are a port.
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/:\s]*:(?!\d+/)\S*@|(?<=://)[^/\s]*@")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*|(?P<address>https?://[^\s'\"?]*)\?[^\s'\"]*")
# These two are for one URL by itself, where a space or a quote ends nothing.
_WHOLE_USER = re.compile(r"(?<=://)[^/:]*:(?!\d+/).*@|(?<=://)[^/?]*@", re.DOTALL)
_WHOLE_QUERY = re.compile(r"\?.*=.*|(?P<address>^https?://[^?#]*)[?#].*", re.DOTALL)
_CHAIN = re.compile(r"::(?=\w[\w+.-]*(?:::|://))")
# To hide shorter pieces wherever they stand would garble the text around them.
_SHORTEST_PASSWORD = 4
_SHORTEST_TOKEN = 8
_TAKE_NO_OPTIONS = ("sftp://", "ssh://")  # their driver hands every option on to SSH, and remembers no listing
_DRIVER_MISSING = (ImportError, ValueError)  # how fsspec says that a scheme's package is absent, or is unknown


def is_url(name: object) -> bool:
    """Return whether a name is a URL, such as s3://bucket/key, rather than a path."""
    return isinstance(name, str) and _URL.match(name) is not None


def without_secrets(text: str) -> str:
    """Return a text without the users, passwords and queries of its URLs.

    >>> without_secrets("cannot read 'https://ada:secret@host/model.zip?Signature=abc'")
    "cannot read 'https://host/model.zip'"
    """
    return _QUERY.sub(r"\g<address>", _USER_AND_PASSWORD.sub("", text))


def shown(url: str) -> str:
    """Return a URL as messages and the log give it: without its users, passwords and queries.

    >>> shown("zip://net::https://ada:open sesame@host:8080/net.zip?token")
    'zip://net::https://host:8080/net.zip'
    >>> shown("https://host:8080/net@2.zip?by=ada@host&sig=abc")
    'https://host:8080/net@2.zip'
    """
    links = [_WHOLE_USER.sub("", link) for link in _CHAIN.split(url)]
    return "::".join(_WHOLE_QUERY.sub(r"\g<address>", link) for link in links)


def cause_of(error: Exception, url: str = "") -> str:
    """Return the text of a driver's error without secrets. It may quote those of `url` in pieces, or decoded."""
    text = without_secrets(str(error) or type(error).__name__)
    pieces = set()
    for link in _CHAIN.split(url):
        for user in _WHOLE_USER.findall(link):
            pieces |= {user, *(piece for piece in re.split("[:/@?#]", user) if len(piece) >= _SHORTEST_PASSWORD)}
        values = [pair.split("=", 1)[-1] for pair in link.partition("?")[2].split("&")]
        pieces |= {value for value in values if len(value) >= _SHORTEST_TOKEN}
    for piece in sorted({*pieces, *map(unquote, pieces)}, key=len, reverse=True):
        text = text.replace(piece, "***")
    return text


def filesystem(url: str, **options: Any) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and the URL's path in it. Raise if a package that it takes is missing.

    The file system remembers no listing, since other processes write there too.
    """
    try:
        import fsspec  # noqa: PLC0415  (needs the extra `remote`)
    except ImportError:
        advice = Advice("run `pip install 'gstore-graphs[remote]'`")
        raise StoreError.of("missing_extra", "a URL needs fsspec, which is not installed", advice=advice) from None
    if not url.startswith(_TAKE_NO_OPTIONS):
        options["use_listings_cache"] = False
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, **options)
    except Exception as error:  # some drivers connect at once
        kind = "missing_extra" if isinstance(error, _DRIVER_MISSING) else "unreadable"
        raise StoreError.of(kind, f"fsspec cannot open {shown(url)!r}: {cause_of(error, url)}") from None
    return found


@contextmanager
def failures_as(error_for: Callable[[str], Error]) -> Iterator[None]:
    """Raise `error_for(cause)` for a failure of the block, which calls fsspec. Its drivers' errors share no base."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise error_for(cause_of(error)) from None
