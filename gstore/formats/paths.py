"""Checking the file names that users give, and keeping passwords out of the messages about them."""

import os
import re
from pathlib import Path

from gstore.core.errors import Advice, FormatError, NotFoundError
from gstore.core.system import remote

_PASSWORD_PATTERNS = [
    re.compile(r"(\w\w:/+[^/:\s]*:).+(?=@)", re.DOTALL),  # scheme://user:password@host; a Path keeps one slash
    re.compile(r"([?&;\s](?:ssl)?password\s*=).+", re.IGNORECASE),  # in a URL's query, or among keywords
    re.compile(r"(\bpassword\s*=).+(?=\s\w+\s*=)", re.IGNORECASE),  # the first of several keywords
]
_URL_AS_PATH = re.compile(r"\s*(\w[\w+.-]*::)*[A-Za-z][\w+.-]+:(?=/)")  # a Path keeps one slash
_URL_IN_TEXT = re.compile(r"\b[A-Za-z][\w+.-]{1,30}://[^\s'\"]+")
_STORE_URL = re.compile(r"(postgres|postgresql|sqlite)(\+\w+)?://", re.IGNORECASE)
_NAME_THE_STORE = Advice("a store is opened with gstore.open()", "a store is named with --store, before the command")
_LONGEST_SHOWN = 300


def without_passwords(text: str) -> str:
    """Hide the password of a URL or connection string in `text`, and any token or signed query.

    >>> without_passwords("postgresql://ada:secret@host/db")
    'postgresql://ada:***@host/db'
    """
    for pattern in _PASSWORD_PATTERNS:
        text = pattern.sub(r"\1***", text)
    return _URL_IN_TEXT.sub(lambda url: shown(url[0]), text)


def is_url(name: object) -> bool:
    """Return whether a name is the URL of a file. That of a store is not."""
    return remote.is_url(name) and not _STORE_URL.match(str(name))


def shown(name: str | os.PathLike[str]) -> str:
    """Return a path or a URL as a message may repeat it."""
    return remote.shown(str(name)) if is_url(name) else str(name)


def refuse_password(text: str, what: str) -> None:
    """Raise if `text`, given as the name of a `what`, holds a password. The error does not repeat it."""
    if any(pattern.search(text) for pattern in _PASSWORD_PATTERNS) or without_passwords(text) != text:
        problem = f"a URL or connection string with a password was given as the name of a {what}"
        raise FormatError.of("bad_name", problem, advice=_NAME_THE_STORE)


def checked_path(given: str | os.PathLike[str]) -> Path:
    """Return the name as a Path. Raises unless the system can be asked about it and a message may repeat it."""
    if not isinstance(given, str | os.PathLike):
        raise FormatError.of("bad_name", f"expected the name of a file, not {type(given).__name__}")
    name = os.fsdecode(given)
    if not os.path.lexists(name):
        refuse_password(name, "file")
        _refuse_url_as_path(name)
    if not name:
        raise FormatError.of("bad_name", "the file's name is empty")
    if not _is_valid_file_name(name):
        raise FormatError.of("bad_name", f"{name!r:.300} holds a character that no file's name can")
    return Path(name)


def _refuse_url_as_path(name: str) -> None:
    """Raise if a name is what `Path` makes of a URL. An export would make a local folder called "s3:"."""
    scheme = _URL_AS_PATH.match(name)
    if scheme and not os.path.lexists(scheme[0]):
        advice = Advice("give a URL as a str, with both slashes", "write a URL with both slashes")
        raise FormatError.of("bad_name", f"a path that starts with {scheme[0]!r} seems to be a URL", advice=advice)


def existing_path(given: str | os.PathLike[str]) -> Path:
    """Return the path of a file or folder that exists. Raises NotFoundError with the cause if it does not."""
    name = os.fsdecode(given)
    if not _is_valid_file_name(name):
        refuse_password(name, "file")
        raise no_file(name, "; no file's name can hold such characters")
    path = checked_path(name)
    try:
        path.stat()
    except FileNotFoundError:
        raise no_file(str(path), advice=_checkpoint_advice(path)) from None
    except OSError as error:
        raise no_file(str(path), f" within reach: {error.strerror}") from None
    return path


def _checkpoint_advice(path: Path) -> Advice | None:
    """Return advice to load the .meta file, if the missing path is a checkpoint's prefix."""
    meta_file = f"{path}.meta"
    return Advice(f"this checkpoint's graph is in {meta_file!r}") if os.path.lexists(meta_file) else None


def no_file(name: str, detail: str = "", advice: Advice | None = None) -> NotFoundError:
    """Return the error for a file that does not exist."""
    return NotFoundError.of("no_file", f"there is no file {name[:_LONGEST_SHOWN]!r}{detail}", advice=advice)


def _is_valid_file_name(name: str) -> bool:
    """Return whether the system can encode a name, and the name holds no NUL."""
    try:
        return b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        return False
