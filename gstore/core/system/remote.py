"""Reaching a URL through fsspec, which also finds the credentials and does the retries. No message shows a secret."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gstore.core.errors import Advice, Error, StoreError

_URL = re.compile(r"(\w[\w+.-]*::)*[A-Za-z][\w+.-]+://")  # fsspec chains file systems with "::"
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/\s]*@|(?<=://)[^/:\s]*:\S*@")  # a token may stand as the user
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
_DRIVER_MISSING = (ImportError, ValueError)  # how fsspec says that a scheme's package is absent, or is unknown


def is_url(name: object) -> bool:
    """Return whether a name is a URL, such as s3://bucket/key, rather than a path."""
    return isinstance(name, str) and _URL.match(name) is not None


def without_secrets(text: str) -> str:
    """Return a text without the users, passwords and queries of its URLs.

    >>> without_secrets("cannot read 'https://ada:secret@host/model.zip?Signature=abc'")
    "cannot read 'https://host/model.zip'"
    """
    return _QUERY.sub("", _USER_AND_PASSWORD.sub("", text))


def filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and the URL's path in it. Raise if a package that it takes is missing.

    The file system remembers no listing, since other processes write there too.
    """
    try:
        import fsspec  # noqa: PLC0415  (needs the extra `remote`)
    except ImportError:
        advice = Advice("run `pip install 'gstore-graphs[remote]'`")
        raise StoreError.of("missing_extra", "a URL needs fsspec, which is not installed", advice=advice) from None
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except _DRIVER_MISSING as error:
        problem = without_secrets(f"fsspec cannot open {url!r}: {error}")
        raise StoreError.of("missing_extra", problem) from None
    return found


@contextmanager
def failures_as(error_for: Callable[[str], Error]) -> Iterator[None]:
    """Raise `error_for(cause)` for a failure of the block, which calls fsspec. Its drivers' errors share no base."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise error_for(without_secrets(str(error) or type(error).__name__)) from None
