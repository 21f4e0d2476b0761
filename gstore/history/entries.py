"""Who makes a revision, and with what program."""

import getpass
import json
import os
import socket
import sys
from functools import cache
from pathlib import Path
from typing import Any

from gstore import limits
from gstore.reporting import printable
from gstore.sql.catalog import LogEntry


def log_entry(message: str, author: str | None, edits: list[dict[str, Any]] | None = None) -> LogEntry:
    author = author or os.environ.get("GSTORE_AUTHOR") or _user_and_host()
    return LogEntry(
        limits.checked_text(author, "author"),
        limits.checked_text(message, "message", most=None),
        printable(_program()),
        json.dumps(edits),
    )


@cache
def _user_and_host() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def _program() -> str:
    """The running program's name alone, since its arguments may hold a password."""
    if not sys.argv or sys.argv[0] in ("", "-", "-c"):
        return "python"
    path = Path(sys.argv[0])
    return path.parent.name if path.name == "__main__.py" else path.name
