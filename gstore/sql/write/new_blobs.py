"""Storing the blobs that a revision brings: its parts, and the large attributes of its nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gstore import sql, tf
from gstore.core import attr_sets
from gstore.core.attr_sets import Large, Stored
from gstore.core.blobs import Blobs
from gstore.core.delta import Delta
from gstore.core.reader import GraphReader
from gstore.sql.blobs import blob_writes
from gstore.sql.session import Session


class NewValue(NamedTuple):
    """A large attribute value that a node gets, and what the attribute held before."""

    value: Large
    earlier: Stored | None = None


class NewBlobs(NamedTuple):
    """The blobs that a revision uses anew, and what tells their earlier versions."""

    parts: Mapping[str, str]  # the digest of each, by key
    values: list[NewValue]
    graph: GraphReader  # the revision
    before: GraphReader | None = None
    former_keys: Mapping[str, str] = {}  # of the checkpoint's tensors that had another key before


def values_in(sets: Iterable[bytes]) -> list[NewValue]:
    """Return the large values of some attribute sets, as new ones."""
    return [NewValue(value) for data in filter(attr_sets.has_large, sets) for value in attr_sets.large_values(data)]


def values_set_by(delta: Delta) -> list[NewValue]:
    """Return the large attribute values that a delta gives to nodes."""
    found = []
    for changes in delta.bodies.values():
        for old, new in changes.nodes.values():
            if new is None or (old and old.attrs == new.attrs) or not attr_sets.has_large(new.attrs):
                continue
            before = attr_sets.values_of(old.attrs) if old else {}
            for key, value in attr_sets.values_of(new.attrs).items():
                if isinstance(value, Large) and value != before.get(key):
                    found.append(NewValue(value, before.get(key)))
    return found


def write(session: Session, new: NewBlobs, pending: Blobs) -> None:
    """Store those of the blobs that the store lacks, with their bytes from `pending`. Raise if one is in neither."""
    absent = blob_writes.absent_blobs(session, [*new.parts.values(), *(each.value.digest for each in new.values)])
    spans = tensor_spans(new, pending, pending.keys() & absent)
    if spans:
        sql.blobs.segments.write_segmented(session, spans, pending)
    blob_writes.write_blobs(session, [digest for digest in absent if digest not in spans], pending)


def tensor_spans(new: NewBlobs, pending: Blobs, digests: set[str]) -> dict[str, list[tf.tensor_spans.TensorSpan]]:
    """Return the tensors in each of the new blobs with these digests that has any, by digest."""
    is_of_checkpoint = tf.checkpoint.layout.is_of_checkpoint
    parts = {key: digest for key, digest in new.parts.items() if digest in digests and is_of_checkpoint(key)}
    spans = tf.tensor_spans.of_checkpoint(new.graph, parts, new.before, new.former_keys) if parts else {}
    for value, earlier in new.values:
        is_wanted = value.digest in digests and value.digest not in spans
        if is_wanted and (span := tf.tensor_spans.of_constant(value, earlier, pending)):
            spans[value.digest] = [span]
    return spans
