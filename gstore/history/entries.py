"""Making the log entry of a new revision: who makes it, why, and with what program."""

import getpass
import json
import os
import socket
import sys
from functools import cache
from pathlib import Path
from typing import Any

from gstore.core import limits
from gstore.core.reporting import printable
from gstore.sql.catalog import LogEntry


def log_entry(message: str, author: str | None, edits: list[dict[str, Any]] | None = None) -> LogEntry:
    """Return the log entry for a new revision."""
    return LogEntry(
        author_of(author),
        limits.checked_text(message, "message", most=None),
        _program(sys.argv[0] if sys.argv else ""),
        json.dumps(edits) if edits else "[]",
    )


def author_of(given: str | None) -> str:
    """Return the author of a change, who defaults to GSTORE_AUTHOR and then to user@host."""
    return limits.checked_text(given or os.environ.get("GSTORE_AUTHOR") or _user_and_host(), "author")


@cache
def _user_and_host() -> str:
    """Return "user@host" for this process."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


@cache
def _program(started_as: str) -> str:
    """Return the running program's name without its arguments, since those may hold a password."""
    if started_as in ("", "-", "-c"):
        return "python"
    path = Path(started_as)
    return printable(path.parent.name if path.name == "__main__.py" else path.name)
