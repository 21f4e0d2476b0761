"""Settling a rebase's conflicts with `prefer`, and keeping them settled in later rebases.

Each rebase replays the same edits, and so meets the same conflicts. Its log entry therefore has the key "settled". By
the digest of a replayed revision, that lists the edits that were "left_out", and the fingerprints of the other side's
values that were "overwritten".
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gstore.history.merge.sides import Side
from gstore.history.replay.edit_conflicts import EditConflict

_LEFT_OUT = "left_out"
_OVERWRITTEN = "overwritten"


class Settlements:
    """The decisions of earlier rebases, and those that `prefer` adds. `as_json` gives the added ones."""

    def __init__(self, earlier_rebases: Iterable[dict[str, Any]], prefer: Side | None) -> None:
        self._prefer = prefer
        self._added: dict[str, dict[str, list[int | str]]] = defaultdict(lambda: defaultdict(list))
        self._known = {
            (digest, how, item)
            for edit in earlier_rebases
            for digest, settled in edit.get("settled", {}).items()
            for how, items in settled.items()
            for item in items
        }

    def is_left_out(self, digest: str, position: int) -> bool:
        """Return whether an edit has given way to the other side. It then stays out, as a skipped revision does."""
        return (digest, _LEFT_OUT, position) in self._known

    def unsettled(self, digest: str, conflicts: Iterable[EditConflict]) -> list[EditConflict]:
        """Return a revision's conflicts without those in which its edit has won over the same value before."""
        return [each for each in conflicts if (digest, _OVERWRITTEN, each.fingerprint) not in self._known]

    def settle(self, digest: str, position: int, conflicts: Iterable[EditConflict]) -> Side | None:
        """Decide the conflicts of one edit for the preferred side, and return that side, or None if there is none."""
        if self._prefer == "theirs":
            self._add(digest, _LEFT_OUT, position)
        elif self._prefer == "ours":
            for each in conflicts:
                self._add(digest, _OVERWRITTEN, each.fingerprint)
        return self._prefer

    def _add(self, digest: str, how: str, item: int | str) -> None:
        """Record one decision."""
        if (digest, how, item) not in self._known:
            self._known.add((digest, how, item))
            self._added[digest][how].append(item)

    def as_json(self) -> dict[str, dict[str, list[int | str]]]:
        """Return the value of "settled" for this rebase's log entry."""
        return {digest: dict(settled) for digest, settled in self._added.items()}
