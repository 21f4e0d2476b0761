"""The metadata of revisions, which is stored as notes. A later value hides an earlier one, and both are kept."""

from __future__ import annotations

import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from gstore.core import limits
from gstore.core.errors import Advice, FormatError, StoreError
from gstore.core.values import MetadataValue, Revision
from gstore.sql import catalog, notes
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import VERIFY
from gstore.sql.notes import Note
from gstore.sql.session import Reads, Session

Metadata = Mapping[str, MetadataValue | None]  # None removes a key

_REMOVED = "removed"
# For each `kind` of a note, the function that reads its text.
_READERS: dict[str, Callable[[str], MetadataValue]] = {
    "text": str,
    "integer": int,
    "real": float,
    "boolean": lambda text: text == "true",
}


def checked(given: Metadata | None) -> Metadata:
    """Return a user's metadata with plain Python values. Raise FormatError for what cannot be stored."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise FormatError.of("bad_metadata", f"metadata must be a mapping of keys to values, not {given!r:.60}")
    return {_checked_key(key): _checked_value(key, value) for key, value in given.items()}


def _checked_key(key: str) -> str:
    """Return a key of metadata, or raise if it is no text, is too long, or is empty."""
    problem = limits.text_problem(key) or (None if key else "is empty")
    if problem:
        raise FormatError.of("bad_metadata", f"the metadata key {key!r:.80} {problem}")
    return key


def _checked_value(key: str, value: object) -> MetadataValue | None:
    """Return a value as text, an int, a float, a bool or None. NumPy's scalars count as those."""
    is_numpy_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
    value = value.item() if is_numpy_scalar else value  # type: ignore[attr-defined]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        if int(value).bit_length() < limits.METADATA_INTEGER_BITS:
            return int(value)
        problem = f"does not fit into {limits.METADATA_INTEGER_BITS} bits"
    elif isinstance(value, numbers.Real):
        return float(value)
    elif not isinstance(value, str):
        problem = f"is {type(value).__name__}, and not text, a number or a boolean"
    elif not (problem := limits.text_problem(value, limits.METADATA_TEXT_BYTES) or ""):
        return str(value)
    raise FormatError.of("bad_metadata", f"the value of {key!r:.80} {problem}", advice=Advice("convert it to text"))


def _stored_form(value: MetadataValue | None) -> tuple[str, str]:
    """Return the `kind` and the `value` of the note for a value."""
    match value:
        case None:
            return _REMOVED, ""
        case bool():
            return "boolean", str(value).lower()
        case int():
            return "integer", str(value)
        case float():
            return "real", repr(value)
    return "text", value


def write(session: Session, graph: GraphRecord, revision: int, metadata: Metadata, author: str) -> None:
    """Give a revision those of some checked values that it does not have already."""
    if not metadata:
        return
    latest = {note.key: note for note in notes.read(session, graph, notes.METADATA, [revision])}
    time = max([notes.now(), *(note.time + 1 for note in latest.values())])  # clocks differ, and get set back
    new = []
    for key, value in metadata.items():
        stored = (latest[key].kind, latest[key].value) if key in latest else _stored_form(None)
        if stored != _stored_form(value):
            new.append(Note(notes.METADATA, revision, key, time, author, *_stored_form(value)))
    notes.add(session, graph, new)


def with_notes(reads: Reads, graph: GraphRecord, entries: list[Revision]) -> list[Revision]:
    """Return a graph's log entries with their metadata and their expiry filled in."""
    revisions = list({entry.number for entry in entries})
    metadata: dict[int, dict[str, MetadataValue]] = defaultdict(dict)
    for note in notes.read(reads, graph, notes.METADATA, revisions):
        metadata[note.revision].pop(note.key, None)
        if note.kind != _REMOVED:
            metadata[note.revision][note.key] = _value_of(note)
    expiries = {note.revision: note for note in notes.read(reads, graph, notes.EXPIRY, revisions)}

    def filled_in(entry: Revision) -> Revision:
        """Return one entry with what is noted of it."""
        if entry.number in metadata:
            entry = replace(entry, metadata=dict(metadata[entry.number]))
        if expiry := expiries.get(entry.number):
            entry = replace(entry, expired=catalog.as_datetime(expiry.time), expired_by=expiry.author)
        return entry

    return list(map(filled_in, entries))


def _value_of(note: Note) -> MetadataValue:
    """Return the value that a note holds. Raise StoreError if it is damaged."""
    try:
        return _READERS[note.kind](note.value)
    except (KeyError, TypeError, ValueError):
        raise StoreError.of("damaged", f"the metadata {note.key!r:.80} cannot be read", advice=VERIFY) from None
