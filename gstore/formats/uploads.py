"""Replacing files that belong together in a folder behind a URL, where nothing can be renamed in one step or locked.

An upload takes the folder's lease, and sends its files under hidden names. It then writes down its plan, removes the
main file, has the server copy the others into place, and the main file last. So a main file never stands beside a mix
of old and new files. Whoever takes the lease next completes a plan that was cut short, and clears the hidden files.
"""

import json
import posixpath
import random
import re
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gstore.core.reporting import WAITING, report
from gstore.core.system import staging
from gstore.formats import folders
from gstore.formats.remote_paths import Progress, RemotePath

LEASE_SECONDS = 60.0  # a lease that is not renewed for this long is a dead writer's
_RENEWALS_PER_LEASE = 12
_LONGEST_PAUSE_SECONDS = 0.5
_LEASE = ".lease"
_PLAN = ".plan"
_OWN_FILE = re.compile(rf"{staging.NAME.pattern}\.\w+")


def is_own_file(name: str) -> bool:
    """Return whether a name is one of those that an upload keeps in a folder while it runs."""
    return _OWN_FILE.fullmatch(name) is not None


class _Lease:
    """The right to write in a folder: a hidden file, which its holder makes a byte longer now and then.

    A writer has the lease if it finds no other after it has made its own. That takes neither a conditional write nor
    clocks that agree, but only listings that show every finished write.
    """

    def __init__(self, folder: RemotePath, name: str) -> None:
        self._folder = folder
        self._file = folder / name
        self._is_released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> None:
        """Wait until every other writer has finished or died, and take the lease."""
        first_seen: dict[tuple[str, int], float] = {}  # when each other lease was first seen with its size
        while not self._try_to_take():
            for name, size in self._others().items():
                unchanged_for = time.monotonic() - first_seen.setdefault((name, size), time.monotonic())
                if unchanged_for > LEASE_SECONDS:
                    (self._folder / name).remove()
            report(WAITING)
            time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE_SECONDS))  # so that two do not meet again
        self._renewer.start()

    def _try_to_take(self) -> bool:
        """Make the lease's file if there is no other, and keep it if there still is none."""
        if self._others():
            return False
        self._file.write(b".")
        if self._file.name not in self._folder.listing():  # then an upload would take the folder for empty
            raise OSError("the server does not list what is written there; leave any // or .. out of the URL's path")
        if self._others():
            self._file.remove()
            return False
        return True

    def _others(self) -> dict[str, int]:
        """Return the size of each other writer's lease, by name."""
        leases = {name: entry.size for name, entry in self._folder.listing().items() if name.endswith(_LEASE)}
        return {name: size for name, size in leases.items() if is_own_file(name) and name != self._file.name}

    def _renew(self) -> None:
        """Show that the holder lives, until the lease is released or taken away."""
        file = None
        size = 1
        while not self._is_released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            size += 1
            with suppress(Exception):  # the next try may succeed, and `require` tells if none did
                file = file or self._file.with_own_connection()
                if not file.exists():
                    return
                file.write(b"." * size)

    def require(self) -> None:
        """Raise OSError if another writer has taken this one for dead."""
        if not self._file.exists():
            raise OSError("this export stalled, and another has taken over")

    def release(self) -> None:
        """Give the lease up. If the server cannot be reached, it runs out."""
        self._is_released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        with suppress(OSError):
            self._file.remove()


class _Plan(NamedTuple):
    """The steps that put an upload in place. All paths are relative to its folder."""

    main_files: list[str]  # whichever of these is there says that the files around it are whole
    outdated: list[str]
    empty_folders: list[str]
    moves: dict[str, str]  # for each new file its hidden name, with the main file last

    @classmethod
    def parse(cls, data: bytes) -> "_Plan | None":
        """Return a stored plan, or None if it is half written or leads out of its folder."""
        with suppress(ValueError, TypeError, AttributeError):
            plan = cls(**json.loads(data))
            paths = [*plan.main_files, *plan.outdated, *plan.empty_folders, *plan.moves]
            if all(map(is_own_file, plan.moves.values())) and not any(map(folders.leads_out_anywhere, paths)):
                return plan
        return None


class Upload:
    """An upload to a folder whose lease it holds."""

    def __init__(self, folder: RemotePath, name: str, lease: _Lease) -> None:
        self._folder = folder
        self._name = name
        self._lease = lease
        self._sent: dict[str, str] = {}  # each file's hidden name, by its relative path
        self._empty_folders: list[str] = []
        self.is_under_way = False  # whether the plan may have been written, and is not yet carried out

    def send(self, local: Path) -> None:
        """Upload the files under a local folder, under hidden names. The model's main file goes last."""
        paths = sorted(local.rglob("*"), key=lambda path: (folders.is_main_file(path), path))
        files = [path for path in paths if path.is_file()]
        empty_folders = [path for path in paths if path.is_dir() and not any(path.iterdir())]
        self._empty_folders = [path.relative_to(local).as_posix() for path in empty_folders]
        progress = Progress(f"Uploading to {self._folder}", sum(file.stat().st_size for file in files))
        for number, file in enumerate(files):
            hidden = f"{self._name}.{number}"
            (self._folder / hidden).upload(file, progress)
            self._sent[file.relative_to(local).as_posix()] = hidden

    def commit(self, main_files: Collection[str], outdated: Collection[str] = (), subfolder: str = "") -> None:
        """Put the files that were sent in their places, in the folder or a subfolder, and remove the outdated ones."""

        def placed(paths: Collection[str]) -> list[str]:
            """Return the paths as seen from the upload's folder."""
            return [posixpath.join(subfolder, path) for path in paths]

        in_order = sorted(self._sent, key=lambda path: path in main_files)
        moves = dict(zip(placed(in_order), map(self._sent.__getitem__, in_order), strict=True))
        removed = [path for path in placed(outdated) if path not in moves]
        plan = _Plan(placed(main_files), removed, placed(self._empty_folders), moves)
        self._lease.require()
        self.is_under_way = True
        (self._folder / f"{self._name}{_PLAN}").write(json.dumps(plan._asdict()).encode())
        try:
            self._carry_out(plan)
        except OSError as error:
            raise OSError(f"{error}; the files are uploaded, and the next export there puts them in place") from None
        self.is_under_way = False

    def _carry_out(self, plan: _Plan) -> None:
        """Take the steps of a plan. Those that were taken already do no harm."""
        for path in (*plan.main_files, *plan.outdated):
            self._lease.require()
            (self._folder / path).remove()
            if "/" in path:
                (self._folder / path).parent.remove_if_empty()
        for path in plan.empty_folders:
            (self._folder / path).make_folder()
        waiting = self._folder.listing()
        for done, (path, hidden) in enumerate(plan.moves.items()):
            report(f"Putting the files in place in {self._folder}", done, len(plan.moves))
            self._lease.require()
            if hidden in waiting:
                (self._folder / path).take_from(self._folder / hidden)
            elif not (self._folder / path).exists():
                raise FileNotFoundError(f"the upload of {path!r} has been removed")

    def recover(self) -> None:
        """Complete the plans of dead writers, unless a whole model is in their place, and clear what they left."""
        for name in self._folder.listing():
            plan = _Plan.parse((self._folder / name).read()) if is_own_file(name) and name.endswith(_PLAN) else None
            if plan and not any((self._folder / path).exists() for path in plan.main_files):
                with suppress(FileNotFoundError):  # someone has removed a part, so it cannot be completed
                    self._carry_out(plan)
        self.clear(prefix="")

    def clear(self, prefix: str) -> None:
        """Remove the hidden files whose names start so, apart from leases. Plans go first, since they need the rest."""
        names = [name for name in self._folder.listing() if is_own_file(name) and name.startswith(prefix)]
        for name in sorted(names, key=lambda name: not name.endswith(_PLAN)):
            if not name.endswith(_LEASE):
                (self._folder / name).remove()


@contextmanager
def upload_to(folder: RemotePath) -> Iterator[Upload]:
    """Take a folder's lease, put right what dead writers left there, and provide an upload until the block ends."""
    name = staging.new_name()
    lease = _Lease(folder, name + _LEASE)
    upload = Upload(folder, name, lease)
    folder.make_folder()
    try:
        lease.acquire()
        upload.recover()
        yield upload
    finally:
        try:
            if not upload.is_under_way:
                with suppress(OSError):  # the next writer clears it
                    upload.clear(prefix=name)
        finally:
            lease.release()
