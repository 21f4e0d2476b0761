"""Giving a new file no wider permissions than the one that it replaces, or that its content comes from."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600
_READABLE_BY_ALL = 0o644
_SHARED_BITS = stat.S_IRWXG | stat.S_IRWXO
_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")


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


def copy_permissions(old: Path, new: Path) -> None:
    """Copy the owner, group, access lists and mode. If the group cannot be copied, `new` grants its group nothing."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if not new.is_dir():
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if sys.platform != "win32":
        with suppress(OSError):  # it takes a member of the group
            os.chown(new, -1, status.st_gid)
        with suppress(OSError):  # it takes root
            os.chown(new, status.st_uid, -1)
    if new.stat().st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG
    _copy_access_lists(old, new)
    new.chmod(mode)


def count_shared_permissions(path: Path) -> int:
    """Count the permission bits that a file's mode grants to its group and to other users."""
    return (path.stat().st_mode & _SHARED_BITS).bit_count()


def _copy_access_lists(old: Path, new: Path) -> None:
    """Give `new` exactly the POSIX access lists of `old`, on Linux.

    With an access list, the mode's group bits are only a limit. Copied without the list, they would be a grant.
    """
    if sys.platform == "linux":
        wanted = _access_lists(old)
        for name in _access_lists(new) - wanted:
            os.removexattr(new, name)
        for name in wanted:
            os.setxattr(new, name, os.getxattr(old, name))


def _access_lists(path: Path) -> set[str]:
    """Return the names of the extended attributes in which a file has POSIX access lists."""
    if sys.platform == "linux":
        with suppress(OSError):  # the file system has no extended attributes
            return set(os.listxattr(path)).intersection(_ACCESS_LISTS)
    return set()
