"""Keeping every derived table current. Commits, pushes, upgrades, copies, drops and `verify` all go through here."""

from collections.abc import Iterator
from typing import Protocol

from gstore.core.delta import Delta
from gstore.core.errors import Fault, StoreError
from gstore.sql import catalog
from gstore.sql.catalog import GraphRecord
from gstore.sql.database import Database
from gstore.sql.derived import annotation_flags, blame_cache, function_names, snapshots, variables
from gstore.sql.derived.head import GraphHead, Precompute, delete_rows, has_rows, owner_column
from gstore.sql.read import scans
from gstore.sql.read.revision_reader import RevisionReader, reader_at_head
from gstore.sql.session import Session
from gstore.sql.tables import Table


class DerivedTable(Protocol):
    """What the module of a derived table offers."""

    TABLE: Table

    def build(self, head: GraphHead) -> None:
        """Write the rows of a graph that has none in the table."""

    def update(self, head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
        """Bring a graph's rows up to date, after `delta` has turned `parent` into `head`."""

    def verify(self, head: GraphHead) -> Iterator[Fault]:
        """Yield a fault if a graph's rows are not what its head gives."""


DERIVED_TABLES: tuple[DerivedTable, ...] = (
    annotation_flags,
    blame_cache,
    function_names,
    snapshots,
    variables,
)


def build(head: GraphHead) -> None:
    """Write the derived rows of a new graph."""
    for derived in DERIVED_TABLES:
        derived.build(head)


def update(head: GraphHead, parent: RevisionReader, delta: Delta) -> None:
    """Bring a graph's derived rows up to date, after `delta` has turned `parent` into `head`."""
    for derived in DERIVED_TABLES:
        derived.update(head, parent, delta)


def delete(session: Session, graph: GraphRecord) -> None:
    """Delete all the derived rows of a graph."""
    owners = _owners(session, [graph])
    for derived in DERIVED_TABLES:
        delete_rows(session, derived.TABLE, owners[owner_column(derived.TABLE)])


def fill_in(database: Database, session: Session, precompute: Precompute | None = None) -> None:
    """Write the derived rows that the graphs of an upgraded or copied store lack.

    A damaged graph is left without any, so that it holds up no other.
    """
    for graph in catalog.all_graphs(session):
        owners = _owners(session, [graph])
        try:
            head = GraphHead.of(reader_at_head(database, session, graph), precompute)
            for derived in DERIVED_TABLES:
                if not has_rows(session, derived.TABLE, owners[owner_column(derived.TABLE)]):
                    derived.build(head)
        except StoreError as error:
            if error.kind != "damaged":
                raise
            delete(session, graph)


def verify_all(database: Database, session: Session, precompute: Precompute) -> Iterator[Fault]:
    """Yield a fault for each derived table and graph whose rows are not what the graph's head gives."""
    graphs = catalog.all_graphs(session)
    for graph in graphs:
        head = GraphHead.of(reader_at_head(database, session, graph), precompute)
        for derived in DERIVED_TABLES:
            yield from derived.verify(head)
    owners = _owners(session, graphs)
    for derived in DERIVED_TABLES:
        column = owner_column(derived.TABLE)
        yield from scans.orphan_faults(session, derived.TABLE, column, owners[column])


def _owners(session: Session, graphs: list[GraphRecord]) -> dict[str, set[int]]:
    """Return the ids of some graphs and of their bodies, by the name of the column that holds such an id."""
    bodies = {body for graph in graphs for body in catalog.body_ids(session, graph).values()}
    return {"graph": {graph.id for graph in graphs}, "body": bodies}
