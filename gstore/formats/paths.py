"""What may be taken for a file's name."""

import os
import re
from pathlib import Path

from gstore.errors import FormatError

_PASSWORD_PATTERNS = [
    re.compile(r"(\w\w:/+[^/:\s]*:).+(?=@)", re.DOTALL),  # scheme://user:password@host; a Path keeps one slash
    re.compile(r"([?&;\s](?:ssl)?password\s*=).+", re.IGNORECASE),  # in a URL's query, or among keywords
    re.compile(r"(\bpassword\s*=).+(?=\s\w+\s*=)", re.IGNORECASE),  # the first of several keywords
]


def without_passwords(text: str) -> str:
    """Hide the password of a URL or connection string in `text`.

    >>> without_passwords("postgresql://ada:secret@host/db")
    'postgresql://ada:***@host/db'
    """
    for pattern in _PASSWORD_PATTERNS:
        text = pattern.sub(r"\1***", text)
    return text


def refuse_password(text: str, what: str) -> None:
    """The error does not repeat the text."""
    if any(pattern.search(text) for pattern in _PASSWORD_PATTERNS):
        problem = f"a URL or connection string with a password was given as the name of a {what}"
        raise FormatError.of("bad_name", f"{problem}; a store is named with --store or gstore.open()")


def checked_path(given: str | os.PathLike[str]) -> Path:
    """A path that the system can be asked about, and that a message may repeat."""
    if not isinstance(given, str | os.PathLike):
        raise FormatError.of("bad_name", f"expected the name of a file, not {type(given).__name__}")
    name = os.fsdecode(given)
    if not os.path.lexists(name):
        refuse_password(name, "file")
    if not name:
        raise FormatError.of("bad_name", "the file's name is empty")
    if not is_spellable(name):
        raise FormatError.of("bad_name", f"{name!r:.300} holds a character that no file's name can")
    return Path(name)


def is_spellable(name: str) -> bool:
    try:
        return b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        return False
