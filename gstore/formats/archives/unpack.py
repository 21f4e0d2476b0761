"""Unpacking an archive that nobody has vouched for.

Only plain files and folders are made, with none of the archive's modes or owners. A link becomes a copy of its file, so
nothing can be written or read through one.
"""

import io
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from gstore.core import limits
from gstore.core.errors import Advice, FormatError
from gstore.core.reporting import report
from gstore.formats import folders
from gstore.formats.archives.members import UNPACK_IT, Kind, Member, members_of
from gstore.formats.copies import require_room

_MOST_LINKS = 40  # in a row, which is where Linux stops following them
_PACK_THE_FILES = Advice("pack the files themselves, as `tar --dereference` does")


def unpack(stream: IO[bytes], folder: Path) -> None:
    """Unpack the archive in a seekable stream into an empty folder."""
    archive_bytes = stream.seek(0, io.SEEK_END)
    unpacker = _Unpacker(folder, archive_bytes)
    with closing(members_of(stream, unpacker.check_totals)) as members:
        for member in members:
            for _ in unpacker.add(member):
                report("Unpacking", stream.tell(), archive_bytes)
    unpacker.copy_linked_files()


class _Unpacker:
    """Writes members into a folder, and counts each against the limits before it is written."""

    def __init__(self, root: Path, archive_bytes: int) -> None:
        self._root = root
        self._most_bytes = max(limits.ARCHIVE_BYTES, limits.ARCHIVE_RATIO * archive_bytes)
        self._count = 0
        self._bytes = 0
        self._folders = {PurePosixPath()}
        self._links: dict[PurePosixPath, PurePosixPath] = {}  # each link's target, from the top of the archive

    def check_totals(self, count: int, size: int) -> None:
        """Raise if so many more members, of this size together, would pass a limit or fill the disk."""
        if self._count + count > limits.ARCHIVE_MEMBERS:
            problem = f"the archive holds more than {limits.ARCHIVE_MEMBERS:,} files and folders"
            raise limits.exceeded(problem, advice=UNPACK_IT)
        if self._bytes + size > self._most_bytes:
            problem = f"the archive unpacks to more than {self._most_bytes:,} bytes, the limit for one of its size"
            raise limits.exceeded(problem, advice=UNPACK_IT)
        require_room(self._root, size)

    def _count_in(self, count: int, size: int) -> None:
        """Check more members against the limits, and add them to the totals."""
        self.check_totals(count, size)
        self._count += count
        self._bytes += size

    def add(self, member: Member) -> Iterator[None]:
        """Unpack one member, and yield after each chunk. Links are only noted."""
        is_top = member.kind is Kind.FOLDER and member.name == "/"  # as some zip files list it
        path = PurePosixPath() if is_top else _checked_name(member.name)
        self._count_in(1, member.size)
        if any(map(_is_clutter, path.parts)):
            return
        if member.kind is Kind.SPECIAL:
            raise FormatError.of("bad_file", f"the member {member.name!r} is a device, a pipe or another special file")
        with _reporting_failure(path):
            self._make_parents(path)
            if member.kind is Kind.FOLDER:
                (self._root / path).mkdir(exist_ok=True)
                self._folders.add(path)
            elif member.kind is Kind.FILE:
                with (self._root / path).open("xb") as file:
                    for chunk in member.chunks:
                        file.write(chunk)
                        yield
            else:
                (self._root / path).touch(exist_ok=False)
                self._links[path] = _target_of(member, path)

    def _make_parents(self, path: PurePosixPath) -> None:
        """Make the folders above a member, which count as members though the archive may not list them."""
        for parent in reversed(path.parents):
            if parent not in self._folders:
                self._count_in(1, 0)
                (self._root / parent).mkdir(exist_ok=True)
                self._folders.add(parent)

    def copy_linked_files(self) -> None:
        """Give each link the content of the file that it leads to."""
        for link, target in self._links.items():
            for _ in range(_MOST_LINKS):
                target = self._links.get(target, target)
            with _reporting_failure(link):
                file = self._root / target
                if target in self._links or not file.is_file():
                    problem = f"the member {str(link)!r} links to {str(target)!r}, which is no file in the archive"
                    raise FormatError.of("bad_file", problem, advice=_PACK_THE_FILES)
                self._count_in(0, file.stat().st_size)
                shutil.copyfile(file, self._root / link)


def _checked_name(name: str) -> PurePosixPath:
    """Return a member's path. Raises if it could lead out of the archive, or is past a limit."""
    if folders.leads_out_anywhere(name):
        raise FormatError.of("outside_path", f"the member {name!r:.300} leads out of the archive")
    path = PurePosixPath(limits.checked_text(name, "member"))
    if len(path.parts) > limits.ARCHIVE_DEPTH:
        raise limits.exceeded(f"the member {name!r:.80} lies more than {limits.ARCHIVE_DEPTH} folders deep")
    return path


def _target_of(link: Member, path: PurePosixPath) -> PurePosixPath:
    """Return the path that a link names, from the top of the archive. Raises if that is outside."""
    start = path.parent if link.kind is Kind.SYMBOLIC_LINK else PurePosixPath()
    target = posixpath.normpath(start / limits.checked_text(link.target, "link"))
    if folders.leads_out_anywhere(target):
        problem = f"the member {link.name!r} links to a place outside the archive"
        raise FormatError.of("outside_path", problem, advice=_PACK_THE_FILES)
    return PurePosixPath(target)


def _is_clutter(name: str) -> bool:
    """Return whether a name is one that macOS adds to a folder or an archive."""
    return name in ("__MACOSX", ".DS_Store") or name.startswith("._")


@contextmanager
def _reporting_failure(path: PurePosixPath) -> Iterator[None]:
    """Turn a failure to write a member into an error that names it."""
    try:
        yield
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        problem = f"the archive has two members at {str(path)!r}, or at a folder above it"
        raise FormatError.of("bad_file", problem, advice=UNPACK_IT) from None
    except OSError as error:
        raise FormatError.of("unreadable", f"cannot unpack {str(path)!r}: {error.strerror}") from error
