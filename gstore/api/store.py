"""The way in."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, Self

from gstore import formats, history, sql, tf
from gstore.api.graph import Graph
from gstore.api.other_store import OpenStore, copy_target, pull_source
from gstore.core import limits
from gstore.core.errors import FormatError
from gstore.core.reporting import warn
from gstore.core.values import Revision
from gstore.sql import catalog, connect, migrate
from gstore.sql.database import Database, OpenOptions
from gstore.sql.engines import location
from gstore.sql.engines.location import Target
from gstore.sql.parameters import Parameters, plain_parameters


def open(
    target: Target,
    *,
    timeout: float = 600,
    readonly: bool = False,
    create: bool = True,
    ops: formats.sources.Source | list[formats.sources.Source] | None = None,
    cache_bytes: int = 2**30,
) -> Store:
    """Open a store at a path, a SQLite or PostgreSQL URL, or ":memory:".

    `timeout` is how many seconds a writer waits for its turn. A store that is not there is made, unless it is
    `readonly` or `create` is false. `ops` adds custom ops from OpList files. `cache_bytes` bounds what is kept in
    memory for whole-graph questions.
    """
    custom = _custom_ops(ops)
    options = OpenOptions(_seconds(timeout), readonly, create, cache_bytes)
    return Store(connect.connect(location.parse(target), options), custom)


def upgrade(target: Target, *, timeout: float = 600) -> bool:
    """Bring the store at a path or URL to this release's format. Returns False if it was in that format already.

    The upgrade is one transaction, and changes no digest. Older releases cannot open the store afterwards.
    """
    options = OpenOptions(_seconds(timeout), readonly=False, create=False, cache_bytes=0)
    with closing(connect.connect_as_is(location.parse(target), options)) as database:
        is_old = database.format != migrate.CURRENT
        if is_old:
            connect.upgrade(database)
    return is_old


def _custom_ops(given: formats.sources.Source | list[formats.sources.Source] | None) -> tf.ops.registry.CustomOps:
    if given is None or given == []:  # which spares the import
        return {}
    return formats.read.read_ops(given)


def _seconds(timeout: float) -> float:
    seconds = float(min(max(timeout, 0), limits.WAIT_SECONDS))
    if math.isnan(seconds):
        raise FormatError.of("bad_number", "timeout must be a number of seconds, not nan")
    return seconds


class Rows(list[tuple[Any, ...]]):
    """The result of a query: a list of tuples, whose `columns` are named."""

    def __init__(self, columns: Iterable[str], rows: Iterable[tuple[Any, ...]]) -> None:
        super().__init__(rows)
        self.columns = tuple(columns)


class Store(OpenStore, Mapping[str, Graph]):
    """A mapping of names to graphs. Threads may share it, and other processes may inherit it or be sent it."""

    def __init__(self, database: Database, ops: tf.ops.registry.CustomOps) -> None:
        super().__init__(database)
        self._ops = ops

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Graph:
        return Graph(self._database, catalog.require_graph(self._database, name), self._ops)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and catalog.find_graph(self._database, name) is not None

    def __iter__(self) -> Iterator[str]:
        return (record.name for record in catalog.all_graphs(self._database))

    def __len__(self) -> int:
        return len(catalog.all_graphs(self._database))

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return self._database.key == other._database.key if isinstance(other, Store) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._database.key)

    def __repr__(self) -> str:
        return f"<Store {self._database.label!r}>"

    def load(
        self,
        name: str,
        source: formats.sources.Source,
        *,
        message: str | None = None,
        author: str | None = None,
        format: str | None = None,
        meta_graph: str | Collection[str] | None = None,
        repair: bool = False,
        follow_links: bool = False,
        checkpoint: formats.checkpoints.CheckpointPath | None = None,
    ) -> Graph:
        """Store a path, bytes, a binary file or a message as revision 1 of a new graph.

        The format is found from the content unless `format` names it. `meta_graph` picks one of a SavedModel's by
        its tags. `repair` loads a faulty graph or a damaged checkpoint, and logs each repair. `follow_links` lets
        symbolic links lead out of the model's folder, or to its hidden files. `checkpoint` gives a meta graph its
        variables: it is the prefix of a checkpoint's files, one of them, or their folder. The file is read and checked
        before any lock is taken.
        """
        history.creation.check_new_name(self._database, name)
        model = formats.read.read_model(
            source,
            format=format,
            meta_graph=meta_graph,
            repair=repair,
            follow_links=follow_links,
            checkpoint=checkpoint,
        )
        entry = history.entries.log_entry(message or model.title("Load"), author, [model.log_edit("load")])
        graph = Graph(self._database, history.creation.create(self._database, name, model, entry), self._ops)
        for repaired in model.repair_warnings():
            warn(repaired)
        return graph

    def pull(
        self,
        source: Store | Target,
        graph: str,
        name: str | None = None,
        *,
        force_tags: bool = False,
        lift_rules: bool = False,
    ) -> Graph:
        """Fetch a graph from another store, as `Graph.push` would send it. By default it keeps its name."""
        with pull_source(source, self._database) as database:
            record = catalog.require_graph(database, graph)
            options = history.push.PushOptions(force_tags, lift_rules)
            received = history.push.send(database, record, self._database, graph if name is None else name, options)
        return Graph(self._database, received.graph, self._ops)

    def drop(self, name: str, *, message: str | None = None, author: str | None = None) -> None:
        """Delete a graph with its history, for good. `dropped` keeps who did it."""
        sql.write.drop.drop(
            self._database,
            catalog.require_graph(self._database, name),
            history.entries.log_entry(message or f"Drop {name}", author),
        )

    def dropped(self) -> list[tuple[str, Revision]]:
        """The name of each graph that was dropped, and who dropped it when. Newest first."""
        return catalog.dropped_graphs(self._database)

    def sql(self, query: str, parameters: Parameters = (), *, timeout: float | None = None) -> Rows:
        """Run one SELECT, with `?` or `:name` parameters. It cannot write. The `v_` views are the stable interface."""
        text = limits.checked_text(query, "query", most=None)
        seconds = None if timeout is None else _seconds(timeout)
        return Rows(*self._database.query(text, plain_parameters(parameters), seconds))

    def verify(self, expect: str | None = None) -> dict[str, str]:
        """Recompute every hash, and return each graph's head digest. Raises StoreError if anything was altered.

        `expect` is a digest kept elsewhere, which some revision must still have.
        """
        return history.verify.verify(self._database, expect)

    def copy(self, target: Target) -> None:
        """Copy the store as it is at this moment, with all its history, to a new one on either engine.

        A new file is private, unless this store is a file that everybody may read.
        """
        with copy_target(target, self._database) as database:
            sql.transfer.copy.copy(self._database, database)
