"""Temporary copies of files that are fetched, unpacked or about to be sent, and the names that users know them by."""

import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from gstore.core import limits
from gstore.core.errors import Advice, Error, Fault, FormatError
from gstore.core.reporting import size_text
from gstore.core.system.staging import staging_in

_MORE_ROOM = Advice("make room there, or set TMPDIR to another folder")


class Copies:
    """Private folders in the system's temporary folder.

    They are removed by `close`, or once nothing refers to this object. If the process is killed, the next one to make
    a copy removes them.
    """

    def __init__(self) -> None:
        self._folders = ExitStack()
        self._names: dict[str, str] = {}  # what messages call each copy, by its path
        weakref.finalize(self, self._folders.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the copies."""
        self._folders.close()

    def new_folder(self) -> Path:
        """Return an empty folder."""
        try:
            return self._folders.enter_context(staging_in(Path(_temporary_folder()))).new
        except OSError as error:
            problem = f"cannot make a temporary folder: {error.strerror}"
            raise FormatError.of("unwritable", problem, advice=_MORE_ROOM) from error

    def name(self, copy: Path, original: str) -> None:
        """Have messages call a copy, and whatever is inside it, by the name of its original."""
        self._names[str(copy)] = self.with_original_names(original)

    def with_original_names(self, text: str) -> str:
        """Replace the path of each copy in a text by the name of its original."""
        for copy in sorted(self._names, key=len, reverse=True):
            text = text.replace(copy, self._names[copy])
        return text

    def reworded(self, fault: Fault) -> Fault:
        """Return a fault that speaks of the originals."""
        advice = fault.advice
        if advice:
            for_command = advice.command and self.with_original_names(advice.command)
            advice = Advice(self.with_original_names(advice.python), for_command)
        return replace(fault, message=self.with_original_names(fault.message), advice=advice)

    @contextmanager
    def removed_on_failure(self) -> Iterator[None]:
        """If the block fails, remove the copies at once, and have its error speak of the originals."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, Error) and self._names:
                raise type(error)(*map(self.reworded, error.faults)) from None
            raise


def _temporary_folder() -> str:
    """Return the system's temporary folder."""
    import tempfile  # noqa: PLC0415  (slow, and most jobs make no copy)

    return tempfile.gettempdir()


def require_room(folder: Path, size: int) -> None:
    """Raise unless the disk of a temporary folder has room for this many bytes."""
    free = shutil.disk_usage(folder).free
    if size > free:
        problem = f"a copy needs {size_text(size)}, and {_temporary_folder()!r} has {size_text(free)} free"
        raise limits.exceeded(problem, advice=_MORE_ROOM)
