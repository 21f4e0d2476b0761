"""`open`, `upgrade` and `Store`: the entry points of the library."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from datetime import timedelta
from typing import Self

from gstore import analysis, formats, history, sql, tf
from gstore.api.graph import Graph
from gstore.api.other_store import OpenStore, copy_target, pull_source
from gstore.api.tables import Rows
from gstore.core import limits
from gstore.core.durations import duration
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
    weights: str | os.PathLike[str] | None = None,
) -> Store:
    """Open the store at a path, a SQLite or PostgreSQL URL, or ":memory:", and return it.

    A store that is not there is made, unless `readonly` is true or `create` is false. With `readonly`, every write is
    refused. `timeout` is how many seconds a writer waits for the lock. `ops` adds custom ops from OpList files or
    messages. `cache_bytes` bounds the memory that is kept for questions about whole graphs.

    With `weights`, a new store keeps the values of its tensors at that fsspec URL or in that folder, and all else in
    its database. The store remembers the place, so later calls can leave it out. They cannot name another.
    """
    custom = _read_custom_ops(ops)
    options = OpenOptions(_checked_timeout(timeout), readonly, create, cache_bytes)
    return Store(connect.connect(location.parse(target), options, _weights_location(weights)), custom)


def upgrade(target: Target, *, timeout: float = 600) -> bool:
    """Bring the store at a path or URL to this release's format. Returns False if it was in that format already.

    The upgrade is one transaction, and changes no digest. Older releases cannot open the store afterwards.
    """
    options = OpenOptions(_checked_timeout(timeout), readonly=False, create=False, cache_bytes=0)
    with closing(connect.connect_as_is(location.parse(target), options)) as database:
        is_old = database.format != migrate.CURRENT
        if is_old:
            connect.upgrade(database)
    return is_old


def _read_custom_ops(given: formats.sources.Source | list[formats.sources.Source] | None) -> tf.ops.registry.CustomOps:
    """Read the op definitions that `open` was given as `ops`."""
    if given is None or given == []:  # return early, so that the file readers are not imported
        return {}
    return formats.read.read_ops(given)


def _weights_location(given: str | os.PathLike[str] | None) -> str:
    """Return where a store is to keep its weights, or "" if that was left open."""
    return "" if given is None else sql.objects.backends.checked_location(given)


def _checked_timeout(timeout: float) -> float:
    """Return a timeout in seconds, clamped to the supported range. Raise FormatError if it is NaN."""
    seconds = float(min(max(timeout, 0), limits.WAIT_SECONDS))
    if math.isnan(seconds):
        raise FormatError.of("bad_number", "timeout must be a number of seconds, not nan")
    return seconds


class Store(OpenStore, Mapping[str, Graph]):
    """A database of graphs, as a mapping of names to `Graph` objects. Get one from `gstore.open`.

    It is a context manager, which closes the store at the end of the block. Threads may share it, and other processes
    may inherit it or be sent it.
    """

    def __init__(self, database: Database, ops: tf.ops.registry.CustomOps) -> None:
        super().__init__(database)
        self._ops = ops

    def close(self) -> None:
        """Close the store's connections. Its graphs, views and nodes can no longer read from it afterwards."""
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

    @property
    def weights(self) -> str | None:
        """The URL or folder where the store keeps its weights, or None if they are in its database."""
        objects = self._database.objects
        return objects.location if objects else None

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
        metadata: sql.metadata.Metadata | None = None,
    ) -> Graph:
        """Store a model as revision 1 of a new graph called `name`, and return that graph.

        `source` is a path, a URL, bytes, a binary file or a message. It may be a zip or tar archive, or a folder of
        numbered versions, of which the highest is taken. It is fetched, read and checked before any lock is taken. Its
        format is found from the content, unless `format` names it. `message`, `author` and `metadata` go into the log.

        `meta_graph` picks one of a SavedModel's meta graphs by its tags. By default it is the one tagged `serve`, or
        else the first. `repair` loads a faulty graph or a damaged checkpoint, and logs each repair. `follow_links` lets
        symbolic links lead out of the model's folder, or to its hidden files. `checkpoint` gives a meta graph its
        variables: it is the prefix of a checkpoint's files, one of those files, or their folder.
        """
        history.creation.check_new_name(self._database, name)
        noted = sql.metadata.checked(metadata)
        model = formats.read.read_model(
            source,
            format=format,
            meta_graph=meta_graph,
            repair=repair,
            follow_links=follow_links,
            checkpoint=checkpoint,
        )
        with model.copies:
            message = message or model.default_message("Load")
            entry = history.entries.log_entry(message, author, [model.log_edit("load")])
            model.file_warnings += analysis.checks.nans.load_warnings(model.state(self._ops))
            record = history.creation.create(self._database, name, model, entry, metadata=noted)
        graph = Graph(self._database, record, self._ops)
        for repaired in model.repair_warnings():
            warn(repaired)
        return graph

    def create(self, name: str, *, message: str | None = None, author: str | None = None) -> Graph:
        """Make and return an empty graph.

        The graph is free-form: its commits are not checked unless `check=True` is given, so it can hold any ops.
        """
        history.creation.check_new_name(self._database, name)
        entry = history.entries.log_entry(message or f"Create {name}", author, [{"do": "create"}])
        record = history.creation.create_empty(self._database, name, entry)
        return Graph(self._database, record, self._ops)

    def pull(
        self,
        source: Store | Target,
        graph: str,
        name: str | None = None,
        *,
        force_tags: bool = False,
        lift_rules: bool = False,
    ) -> Graph:
        """Fetch the revisions and tags of `graph` that this store lacks from another store, and return the graph here.

        `source` is a Store, or the path or URL of one. `name` is the graph's name here, by default the same as there.
        The other options and the errors are those of `Graph.push`.
        """
        with pull_source(source, self._database) as database:
            record = catalog.require_graph(database, graph)
            options = history.push.PushOptions(force_tags, lift_rules)
            received = history.push.send(database, record, self._database, name, options)
        return Graph(self._database, received.graph, self._ops)

    def drop(self, name: str, *, message: str | None = None, author: str | None = None) -> None:
        """Delete a graph with all its history, for good. `dropped` keeps a record of who did it.

        Whatever no other graph uses is freed. If other writers are at work for the next two seconds, that is left to
        `gc`. A drop is not a secure erase.
        """
        record = catalog.require_graph(self._database, name)
        entry = history.entries.log_entry(message or f"Drop {name}", author)
        history.housekeeping.drop(self._database, record, entry)

    def rename(self, old: str, new: str, *, author: str | None = None) -> Graph:
        """Give a graph another name, and return it.

        The history, tags and digests stay. Forks, merges and rebases go on working, and a push or pull finds the other
        store's copy under the old name. A `Graph` that was looked up by the old name can still be read, but a write
        through it raises an error of kind `renamed`.
        """
        record = catalog.require_graph(self._database, old)
        history.housekeeping.rename(self._database, record, new, history.entries.author_of(author))
        return Graph(self._database, record._replace(name=new), self._ops)

    def gc(self, *, grace: timedelta | str = "14d", only_copy: bool = False) -> int:
        """Free all that no revision needs, shrink a SQLite file, and return how many bytes of values were freed.

        It also encodes the tensors that an older release stored. It waits for other writers, as a mutation does.

        If the weights are kept outside the database, an object is deleted only once a call has found it unused at
        least `grace` ago. So a backup of the database stays whole for that long. A database that was restored or
        moved deletes the objects from before only with `only_copy`, which promises that no other copy is in use.
        """
        return history.housekeeping.gc(self._database, duration(grace), only_copy)

    def usage(self) -> dict[str, history.usage.Usage]:
        """Return the room that each graph takes, as a `Usage`, by the graph's name."""
        return history.usage.usage(self._database)

    def dropped(self) -> list[tuple[str, Revision]]:
        """Return the name of each dropped graph with the log entry of its drop, newest first."""
        return catalog.dropped_graphs(self._database)

    def sql(self, query: str, parameters: Parameters = (), *, timeout: float | None = None) -> Rows:
        """Run one SELECT statement, with `?` or `:name` parameters, and return its rows.

        The query cannot write. `timeout` bounds how many seconds it may run. Query the views whose names start with
        `v_`, which are the stable interface.
        """
        text = limits.checked_text(query, "query", most=None)
        seconds = None if timeout is None else _checked_timeout(timeout)
        columns, rows = self._database.query(text, plain_parameters(parameters), seconds)
        return Rows(columns, rows)

    def verify(self, expect: str | None = None) -> dict[str, str]:
        """Recompute every hash in the store, and return the digest of each graph's head, by the graph's name.

        Raises StoreError if anything was altered. `expect` is a digest kept elsewhere, which some revision must still
        have.
        """
        return history.verify.verify(self._database, expect)

    def copy(self, target: Target, *, weights: str | os.PathLike[str] | None = None) -> None:
        """Copy the store as it is now, with all its history, to a new store at a path or URL.

        The copy may use either database engine. A new file is private, unless this store is a file that everybody may
        read. The copy shares nothing with this store: its weights are in its database, or at `weights` as in `open`.
        """
        place = _weights_location(weights)
        with copy_target(target, self._database) as database:
            sql.transfer.copy.copy(self._database, database, place, analysis.precompute.precompute)
