"""Replacing files and folders so that a writer may be killed at any moment.

Output is made in a private, hidden folder beside its target, which its writer keeps locked. The next writer clears
each such folder whose lock is free, and first completes or undoes a replacement that was cut short.
"""

import errno
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from gstore.core.system.cleanup import always

if sys.platform != "win32":
    import fcntl

_PREFIX = ".gstore-export-"
NAME = re.compile(re.escape(_PREFIX) + "[0-9a-f]{16}")
_PRIVATE = 0o777 if sys.platform == "win32" else 0o700  # on Windows, the output would inherit the restriction
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_CANNOT_EXCHANGE = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)  # a sandbox gives the last


class Staging:
    """A hidden folder in which output is made. Each entry of `new` is then moved to the folder around `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.new = root / "new"
        self._old = root / "old"  # holds the entries that are being replaced
        self._ready = root / "ready"  # `new` is renamed to this once all those entries are in `old`
        self._lock: FileIO | None = None

    def move_file(self, name: str) -> None:
        """Move one file into place, in one step."""
        (self.new / name).replace(self.root.with_name(name))

    def move_folder(self, name: str) -> Path | None:
        """Move one folder into place, in one step if the system can.

        Return where the folder that it replaced is now, or None.
        """
        target = self.root.with_name(name)
        try:
            (self.new / name).rename(target)
        except OSError:
            if not target.is_dir():
                raise
        else:
            return None
        if _exchange(self.new / name, target):
            return self.new / name
        self.move_together([name])
        return self._old / name

    def move_together(self, replaced: Iterable[str]) -> None:
        """Move the entries named in `replaced` aside, and then move everything in `new` into place.

        The first name is moved aside first and into place last, so it is never seen beside a mix of old and new
        entries.
        """
        self._old.mkdir()
        names = list(replaced)
        for name in names:
            with suppress(FileNotFoundError):
                self.root.with_name(name).rename(self._old / name)
        self.new.rename(self._ready)
        for path in sorted(self._ready.iterdir(), key=lambda path: path.name == names[0]):
            path.rename(self.root.with_name(path.name))

    def claim(self) -> bool:
        """Try to lock the folder, and return False if another writer has it.

        Raises OSError where there are no locks.
        """
        path = self.root / "lock"
        try:
            self._lock = FileIO(path, "a")
            if sys.platform == "win32":
                raise OSError("there is no flock")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(self._lock.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            return False

    def release(self) -> None:
        """Release the lock, if it is held."""
        if self._lock:
            self._lock.close()

    def clear(self) -> None:
        """Finish or undo `move_together`, and remove the staging folder.

        What cannot be done is left to a later writer.
        """
        with suppress(OSError), always(self.release):
            self._recover()
            # In this order, a kill never leaves something that would be taken for a move to undo.
            for folder in (self._old, self._ready, self.new):
                _remove_folder(folder)
            if sys.platform == "win32":  # it cannot remove a file that is open
                self.release()
            (self.root / "lock").unlink(missing_ok=True)
            self.release()
            self.root.rmdir()

    def _recover(self) -> None:
        """Finish an interrupted `move_together` if all old entries were moved aside, and otherwise move those back."""
        source = self._ready if self._ready.exists() else self._old
        waiting = list(source.iterdir()) if source.exists() else []
        is_overtaken = any(self.root.with_name(path.name).is_file() for path in waiting if not path.is_dir())
        if is_overtaken:  # someone has written these files since
            return
        for path in waiting:
            path.rename(self.root.with_name(path.name))


def new_name() -> str:
    """Return a hidden name for a writer's unfinished output."""
    return f"{_PREFIX}{secrets.token_hex(8)}"


@contextmanager
def staging_in(folder: Path) -> Iterator[Staging]:
    """Clear what dead writers left in a folder, and provide a locked staging folder there until the block ends."""
    clear_leftovers(folder)
    while True:
        staging = Staging(folder / new_name())
        with always(staging.clear):
            staging.root.mkdir(_PRIVATE)
            try:
                is_ours = staging.claim()  # another writer may have found it before it was locked
            except OSError:
                is_ours = True  # without locks, no other writer clears it
            if is_ours:
                staging.new.mkdir()
                yield staging
                return


def clear_leftovers(folder: Path) -> None:
    """Clear the staging folders of this user's writers that have died."""
    if sys.platform == "win32":
        return
    with suppress(OSError):
        for path in folder.iterdir():
            if NAME.fullmatch(path.name):
                _clear_if_dead(path)


def _clear_if_dead(path: Path) -> None:
    """Clear a staging folder if it belongs to this user and no writer holds its lock."""
    staging = Staging(path)
    with suppress(OSError), always(staging.release):
        status = path.lstat()
        is_own_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
        if is_own_folder and staging.claim():
            staging.clear()


def _remove_folder(folder: Path) -> None:
    """Remove a tree, read-only folders included. No file's mode is changed, since it may have other links."""
    if not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. Returns False if the system or the file system cannot."""
    import ctypes  # noqa: PLC0415  (only the export of a folder needs it)

    library = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
    renameat2 = getattr(library, "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in _CANNOT_EXCHANGE:
        return False
    raise OSError(code, os.strerror(code))
