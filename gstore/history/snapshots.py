"""The snapshots of a new graph, which also hold the slowest answers about it, and checking any graph's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gstore.analysis.frames import frames
from gstore.analysis.order import topological_order
from gstore.analysis.summary import fed_nodes
from gstore.core import packing
from gstore.core.columns import Columns
from gstore.core.packing import Sections
from gstore.errors import Advice, Fault, FrameError, SortError
from gstore.sql import catalog, snapshots
from gstore.sql.database import Database
from gstore.sql.reads import RevisionReader, read_rows, reader_at_head
from gstore.sql.session import Session
from gstore.sql.snapshots import Snapshot

_DELETE_THEM = Advice("delete the rows of the table `snapshots`, which is only a cache")


def first_snapshots(bodies: Mapping[str, Columns]) -> dict[str, Sections]:
    """For the large ones among bodies that are about to be written, where each node gets the id of its position."""
    packed = {}
    for name, columns in bodies.items():
        if snapshots.is_worthwhile(len(columns)):
            written = replace(columns, ids=np.arange(len(columns), dtype=np.int32), memo=dict(columns.memo))
            _fill_memo(written)
            packed[name] = packing.pack(written)
    return packed


def _fill_memo(columns: Columns) -> None:
    fed_nodes(columns)
    with suppress(SortError):
        topological_order(columns)
    with suppress(FrameError):
        frames(columns)


def snapshot_faults(database: Database, session: Session) -> Iterator[Fault]:
    for graph in catalog.all_graphs(session):
        head = reader_at_head(database, session, graph)
        for body in head.body_ids.values():
            snapshot = snapshots.read(session, body)
            if snapshot and not _is_true(snapshot, head, body):
                problem = f"a snapshot of {graph.name!r} was changed outside gstore"
                yield Fault("altered", problem, advice=_DELETE_THEM)


def _is_true(snapshot: Snapshot, head: RevisionReader, body: int) -> bool:
    if catalog.digest_of(head.reads, head.graph, snapshot.revision) != snapshot.digest:
        return False
    reader = head.at(snapshot.revision)
    [name] = [name for name, number in reader.body_ids.items() if number == body]
    columns = read_rows(reader, name)
    try:
        unpacked = packing.unpack(snapshot.sections)
        found = dict(packing.plain_sections(unpacked))
    except packing.UNPACKING_ERRORS:
        return False
    if unpacked.memo:
        _fill_memo(columns)
    return found.items() <= dict(packing.plain_sections(columns)).items()
