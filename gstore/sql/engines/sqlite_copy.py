"""A temporary copy of a SQLite store, through which a reader opens a store of an older format."""

from collections.abc import Hashable
from dataclasses import replace

from gstore.sql.engines.sqlite_file import FileDatabase
from gstore.sql.engines.sqlite_memory import MemoryDatabase

_TEMPORARY_FILE = ""  # SQLite makes a private file for this name, which goes when the process does


class TemporaryCopy(MemoryDatabase):
    """A copy that can be upgraded while the original stays as it is. To its users it stands for the original."""

    def __init__(self, original: FileDatabase) -> None:
        super().__init__(replace(original.options, readonly=False), _TEMPORARY_FILE)
        self.label = original.label
        self.reopen = original.reopen
        self._original_key = original.key
        self._original_mode = original.mode_for_copies()
        original.back_up_to(self._connection)

    @property
    def key(self) -> Hashable:
        """The key of the original store."""
        return self._original_key

    def mode_for_copies(self) -> int:
        """Return the permissions that a copy of the original may have."""
        return self._original_mode

    def refuse_writes(self) -> None:
        """Make the copy read-only, since whatever is written to it would be lost."""
        self.options = replace(self.options, readonly=True)

    def _identity_to_reopen(self) -> str:
        """Return no identity: an upgrade may make one up, and then each copy has another."""
        return ""
