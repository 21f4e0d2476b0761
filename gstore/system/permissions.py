"""Giving a copy no wider permissions than the file that its content comes from."""

import stat
from pathlib import Path

PRIVATE = 0o600
_READABLE_BY_ALL = 0o644
_SHARED_BITS = stat.S_IRWXG | stat.S_IRWXO


def mode_for_copy(source: Path) -> int:
    """Return the mode for a copy of a file: private, unless everybody may read the file.

    A group's rights are not passed on, since the copy may belong to another group.
    """
    everybody_reads = stat.S_IRGRP | stat.S_IROTH
    is_public = source.stat().st_mode & everybody_reads == everybody_reads
    return _READABLE_BY_ALL if is_public else PRIVATE


def restrict(path: Path, mode: int) -> None:
    """Take from a file's group and from other users the permissions that `mode` does not give them."""
    present = stat.S_IMODE(path.stat().st_mode)
    excess = present & _SHARED_BITS & ~mode
    if excess:
        path.chmod(present & ~excess)
