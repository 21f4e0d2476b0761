"""The objects of one store, each of which holds one encoded chunk.

They lie in a folder that is named for the store's identity, as COPY/DAY/HASH-RANDOM.

- COPY stands for the database that wrote the object. A restored dump has the same identity, and may be in use beside
  the original, so each deletes only its own objects.
- DAY keeps a listing short, however large the store is.
- HASH is the SHA-256 of the object's bytes.
- RANDOM makes sure that no name is used twice. So nothing is overwritten, and an unused object is never used again.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager

from gstore.core.blobs import CHUNK_BYTES, digest_of
from gstore.core.errors import Advice, StoreError
from gstore.core.system import remote
from gstore.sql.objects.backends import backend_for

_COPY = re.compile(r"[0-9a-f]{8}")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NAME = re.compile(rf"{_COPY.pattern}/{_DAY.pattern}/(?P<hash>[0-9a-f]{{64}})-[0-9a-f]{{16}}")
_MOST_BYTES = 2 * CHUNK_BYTES  # an encoded chunk is never much larger than a plain one

_MARKER = "README.txt"
_MARKER_TEXT = b"This folder holds the weights of a gstore database. Change nothing in it: `gstore gc` frees room.\n"
_RESTORE = Advice("restore the object from a backup or an earlier version of the bucket")


class ObjectStore:
    """Where a store keeps its chunks, if not in its database. Any failure to reach it is `weights_unavailable`."""

    def __init__(self, location: str, identity: str, copy_key: str) -> None:
        """`copy_key` tells this database from its copies that have the same identity."""
        self.location = location
        self._folder = f"gstore-{identity}"
        self._copy = digest_of([copy_key.encode()])[:8]
        self._backend = backend_for(location, self._folder)

    def create(self) -> None:
        """Make the folder of a new store, with a file by which it can be recognised."""
        with self._reaching():
            self._backend.create()
            self._backend.write(_MARKER, _MARKER_TEXT)

    def make_private(self) -> None:
        """Let only its owner enter the store's folder, if that is a local one."""
        with self._reaching():
            self._backend.make_private()

    def require_present(self) -> None:
        """Raise unless the location leads to this store's folder.

        With a disk that is not mounted, or another endpoint, a write could succeed where no reader looks.
        """
        if self._read(_MARKER) is None:
            raise self._unavailable(f"it has no {self._folder}/{_MARKER}")

    def put(self, data: bytes) -> str:
        """Write a new object, and return its name."""
        day = time.strftime("%Y-%m-%d", time.gmtime())
        name = f"{self._copy}/{day}/{digest_of([data])}-{os.urandom(8).hex()}"
        with self._reaching():
            self._backend.write(name, data)
        return name

    def get(self, name: str) -> bytes:
        """Return an object's bytes. Raise StoreError of kind `damaged` if it is absent, or does not match its hash."""
        parts = _NAME.fullmatch(str(name))
        if parts is None:
            raise self._damaged(name, "has a name that gstore did not give")
        data = self._read(name)
        if data is None:
            self.require_present()
            raise self._damaged(name, "is missing")
        if digest_of([data]) != parts["hash"]:
            raise self._damaged(name, "does not match its hash")
        return data

    def listings(self) -> Iterator[dict[str, int]]:
        """Yield the sizes of all objects by name, a day at a time. Files that gstore did not write are left out."""
        self.require_present()
        for copy in filter(_COPY.fullmatch, self._sizes("")):
            for day in filter(_DAY.fullmatch, self._sizes(copy)):
                sizes = {f"{copy}/{day}/{file}": size for file, size in self._sizes(f"{copy}/{day}").items()}
                yield {name: size for name, size in sizes.items() if _NAME.fullmatch(name)}

    def is_own(self, name: str) -> bool:
        """Return whether this very database wrote an object, rather than a copy of it, or the one that it copies."""
        return name.startswith(f"{self._copy}/")

    def delete(self, name: str) -> None:
        """Delete an object."""
        with self._reaching():
            self._backend.delete(name)

    def _read(self, name: str) -> bytes | None:
        """Return the bytes of a file in the store's folder, or None if there is none."""
        with self._reaching():
            try:
                return self._backend.read(name, _MOST_BYTES)
            except FileNotFoundError:
                return None

    def _sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each entry of a folder, by its name."""
        with self._reaching():
            return self._backend.sizes(folder)

    def _reaching(self) -> AbstractContextManager[None]:
        """Report any failure of the block as `weights_unavailable`."""
        return remote.failures_as(self._unavailable)

    def _unavailable(self, cause: str) -> StoreError:
        """Return the error for a location that cannot be read or written."""
        problem = f"the store keeps its weights in {remote.without_secrets(self.location)!r}, which failed: {cause}"
        advice = Advice("check that this machine reaches that place and may use it, and try again")
        return StoreError.of("weights_unavailable", problem, advice=advice)

    def _damaged(self, name: str, how: str) -> StoreError:
        """Return the error for an object that is lost or altered."""
        path = remote.without_secrets(f"{self.location}/{self._folder}/{name}")
        return StoreError.of("damaged", f"the object {path!r} {how}", advice=_RESTORE)
