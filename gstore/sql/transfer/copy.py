"""Copying a live store, row for row, to an empty one on either engine."""

from gstore.core.errors import Advice, StoreError
from gstore.core.reporting import report
from gstore.core.system.collector import collector_paused
from gstore.sql import tables as t
from gstore.sql.database import Database
from gstore.sql.derived import upkeep
from gstore.sql.derived.head import Precompute
from gstore.sql.read import scans
from gstore.sql.transfer import tensor_chunks

_PATIENCE_SECONDS = 2.0  # a store that has writers for longer is not empty


def copy(source: Database, target: Database, weights: str, precompute: Precompute) -> None:
    """Copy all rows of one store to an empty one, and build its derived tables. `weights` is as in `connect`.

    The target's tables are made in the same transaction, so a failed copy leaves no empty store.
    """
    with target.migrating(weights) as writing, source.reading() as reading, collector_paused():
        is_empty = writing.exclude_other_writers(_PATIENCE_SECONDS) and not list(scans.scan(writing, t.graphs))
        if not is_empty:
            problem = f"{target.label!r} already holds graphs"
            raise StoreError.of("exists", problem, advice=Advice("copy to a new store"))
        target.restrict_permissions(source.mode_for_copies())
        for table in t.COPIED_TABLES:
            report(f"Copying {table.name.replace('_', ' ')}")
            pages = (
                tensor_chunks.all_rows(reading, writing) if table is t.tensor_chunks else scans.pages(reading, table)
            )
            for page in pages:
                writing.insert_rows(table, page)
        writing.after_copy()
        upkeep.fill_in(target, writing, precompute)
