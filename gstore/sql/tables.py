"""The store's tables, as statements see them. Only migrations create them, and a test checks that the two agree.

A versioned row is opened by the revision `since`, and is live while `until` is 0. It is never changed, except to be
closed by setting `until`. Partial indexes are written with `<>`: SQLite would prepare a statement anew on each call for
`>`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from gstore.sql.lazy import sa


class TableIndex(NamedTuple):
    """The declaration of an index, which is partial if it has a `where`."""

    name: str
    columns: list[str]
    where: str | None
    is_unique: bool
    engine: str | None  # None if both have it


class Table:
    """The declaration of a table.

    Only `core` and `c` import SQLAlchemy, which a process does not need while its statements are shipped compiled.
    """

    def __init__(self, name: str, primary_key: list[str], columns: dict[str, object]) -> None:
        self.name = name
        self.primary_key = primary_key
        self.columns = columns
        self.indexes: list[TableIndex] = []
        self.is_derived = False

    def __str__(self) -> str:
        return self.name

    @property
    def core(self) -> sa.Table:
        """The table as an object of SQLAlchemy Core."""
        return metadata().tables[self.name]

    @property
    def c(self) -> sa.ColumnCollection[str, sa.Column[Any]]:
        """The table's columns, as objects of SQLAlchemy Core."""
        return self.core.c


ALL_TABLES: list[Table] = []
_built: dict[str, sa.MetaData] = {}


def _table(name: str, primary_key: str, /, **columns: object) -> Table:
    """Declare a table. `primary_key` lists its key columns, separated by spaces."""
    table = Table(name, primary_key.split(), columns)
    ALL_TABLES.append(table)
    return table


def _derived_table(name: str, primary_key: str, /, **columns: object) -> Table:
    """Declare a table that a module of `derived/` keeps. Its key starts with "graph" or "body"."""
    table = _table(name, primary_key, **columns)
    table.is_derived = True
    return table


def _index(
    table: Table, suffix: str, columns: str, where: str | None = None, unique: bool = False, engine: str | None = None
) -> None:
    """Declare an index on `columns`, which are separated by spaces."""
    table.indexes.append(TableIndex(f"{table.name}_{suffix}", columns.split(), where, unique, engine))


# Stored names never change, so some differ from the words that the code uses:
#
#   graphs.seal                       the checksum of a graph's own row and its tags
#   regular_edges.port                an edge's output index
#   regular_edges.spelling            an edge's input suffix
#   name_references.holder            a reference's referrer
#   blob_pieces, and a piece          a segment of a blob
#   blob_pieces.holder, holder_start  the container blob of a segment, and the segment's offset in it
#   listed_variables                  the derived table of variables
#   listed_homes, and its home        the derived table of function names, and a function's storage name
#   annotation_marks                  the annotation flags
#   blame_marks, and its ages         the blame cache, and an entry's last-changed revisions

# The store's random identity, in one row. A copy of a store has its own. `weights` is the URL or folder of its
# object store, or is empty.
store_identity = _table("store_identity", "identity", identity=str, weights=str)

# `main` is the id of the main graph's body. The checksum `seal` covers the row and the tags, as no revision does, and
# `notes_seal` covers the notes.
graphs = _table("graphs", "id", id=int, name=str, main=int, head=int, origin=str, state=int, seal=str, notes_seal=str)
_index(graphs, "by_name", "name", where="state = 0", unique=True)
# The values of `state`. A dropped graph becomes COLLECTED once garbage collection has swept away its shared rows.
LIVE, DROPPED, COLLECTED = range(3)

bodies = _table("bodies", "id", id=int, graph=int, name=str)
_index(bodies, "by_name", "graph name", unique=True)

# `time` is in microseconds since 1970. It never falls as `number` grows, so it needs no index.
revisions = _table(
    "revisions",
    "graph number",
    graph=int,
    number=int,
    time="big",
    author=str,
    message=str,
    program=str,
    digest=str,
    edits=str,
)

tags = _table("tags", "graph name", graph=int, name=str, revision=int)

# What is recorded of a revision without changing its digest: metadata, its expiry, or a renaming of its graph.
notes = _table(
    "notes",
    "graph topic revision key time",
    graph=int,
    topic=str,
    revision=int,
    key=str,
    time="big",
    author=str,
    kind=str,
    value=str,
)

# Node names, and ops and devices, are numbered from 0 within each body.
names = _table("names", "body id", body=int, id=int, since=int, name=str)
_index(names, "by_name", "body name", unique=True)
labels = _table("labels", "body id", body=int, id=int, since=int, label=str)
_index(labels, "by_label", "body label", unique=True)

nodes = _table(
    "nodes",
    "body until id",
    body=int,
    until=int,
    id=int,
    since=int,
    name=int,
    op=int,
    device=int,
    attrs=int,
    stand_in=int,
)
# Ops and devices have no index: one would add a twelfth to a load, and a million nodes scan in a fifth of a second.
_index(nodes, "by_name", "body name until", engine="postgresql")
_index(nodes, "by_name", "body name until", where="name <> id", engine="sqlite")  # a load gives both the same id
_index(nodes, "closed", "body id until", where="until <> 0")

# `dst` is a node's id and `src` is a name's: an edge reads whichever node has that name.
_EDGE = {"body": int, "until": int, "dst": int, "pos": int, "since": int, "src": int}
regular_edges = _table("regular_edges", "body until dst pos", **_EDGE, port=int, spelling=str)
control_edges = _table("control_edges", "body until dst pos", **_EDGE)
EDGE_TABLES = (regular_edges, control_edges)
for _edges in EDGE_TABLES:
    _index(_edges, "by_src", "body src until dst", engine="postgresql")
    _index(_edges, "closed", "body dst until", where="until <> 0")
# These hold whole rows, which spares a search of the table for each of a node's consumers.
_index(regular_edges, "by_src", "body src until dst pos since port spelling", engine="sqlite")
_index(control_edges, "by_src", "body src until dst pos since", engine="sqlite")

name_references = _table(
    "name_references", "body until name holder part", body=int, until=int, name=int, holder=int, part=str, since=int
)
_index(name_references, "closed", "body name until", where="until <> 0")

# Parts belong to the main body.
parts = _table("parts", "body until key", body=int, until=int, key=str, since=int, blob=str)

for _versioned in (nodes, regular_edges, control_edges, name_references, parts):
    _index(_versioned, "opened", "body since", where="since <> 1")

# All graphs share the attribute sets and blobs.
# Their hashes have no unique index, so that writers of different graphs never wait on each other.
attr_sets = _table("attr_sets", "id", id=int, hash="big", data=bytes)
_index(attr_sets, "by_hash", "hash")
attr_values = _table("attr_values", "attr_set pos", attr_set=int, pos=int, key=str, kind=str, value=str, blob=str)
blobs = _table("blobs", "id", id=int, digest=str, size="big", state=int)
_index(blobs, "by_digest", "digest")
# The values of a blob's `state`. A FREED blob has lost the values of its tensors, since only expired revisions use it.
# A PLAIN one is from before tensors were encoded. Of several blobs with one digest, the highest state is read.
FREED, PLAIN, CURRENT = range(-1, 2)
# A chunk has its bytes in `data`, unless `encoded` is the id of a row of `tensor_chunks`.
blob_chunks = _table("blob_chunks", "blob pos", blob=int, pos=int, data=bytes, encoded=int)
# `digest` and `size` are those of the plain bytes. If `base` is not 0, `data` is the difference from that row.
# In a store with an object store, `data` is empty, and `object` names the object that has those `stored_size` bytes.
tensor_chunks = _table(
    "tensor_chunks", "id", id=int, digest=str, size=int, base=int, stored_size=int, object=str, data=bytes
)
_index(tensor_chunks, "by_digest", "digest")
_index(tensor_chunks, "by_base", "base")
_index(tensor_chunks, "by_object", "object", where="object <> ''")
# The objects that garbage collection has found unused, and the time at which it first did.
unused_objects = _table("unused_objects", "name", name=str, since="big")
# A blob has chunks or segments. A segment's bytes lie at `holder_start` in the chunks of the container blob `holder`,
# which is 0 once they are freed.
blob_pieces = _table(
    "blob_pieces", "blob start", blob=int, start="big", size="big", digest=str, holder=int, holder_start="big"
)
_index(blob_pieces, "by_digest", "digest")

listed_variables = _derived_table(
    "listed_variables",
    "graph pos",
    graph=int,
    pos=int,
    name=str,
    key=str,
    dtype=str,
    shape=str,
    elements="big",
    trainable=int,
)
listed_homes = _derived_table("listed_homes", "graph home", graph=int, home=str, name=str)
annotation_marks = _derived_table("annotation_marks", "graph", graph=int, is_annotated=int)
snapshots = _derived_table("snapshots", "body section", body=int, section=str, revision=int, digest=str, data=bytes)
blame_marks = _derived_table("blame_marks", "body node", body=int, node=int, since=int, ages=str)

BODY_TABLES = (names, labels, nodes, regular_edges, control_edges, name_references, parts)
_OF_ONE_STORE = (store_identity, unused_objects)
COPIED_TABLES = tuple(table for table in ALL_TABLES if table not in _OF_ONE_STORE and not table.is_derived)
NUMBERED_TABLES = (graphs, bodies, attr_sets, blobs, tensor_chunks)
_BOOKKEEPING = ("body", "since", "until")


def _without_bookkeeping(columns: Iterable[str]) -> list[str]:
    """Return the columns other than `body`, `since` and `until`."""
    return [column for column in columns if column not in _BOOKKEEPING]


# For each table of a body: the columns that describe the graph, and the ones among them that identify a row.
CONTENT = {table: _without_bookkeeping(table.columns) for table in BODY_TABLES}
KEYS = {table: _without_bookkeeping(table.primary_key) for table in BODY_TABLES}
TEXT = {names: "name", labels: "label"}  # the column that each of these tables numbers


def edge_table(control: bool) -> Table:
    """Return the table of control edges, or that of regular edges."""
    return control_edges if control else regular_edges


def metadata() -> sa.MetaData:
    """Return all the tables as SQLAlchemy's objects. Only building a statement needs them."""
    if "metadata" not in _built:
        _built.setdefault("metadata", schema())  # of two threads that both build it, the first wins
    return _built["metadata"]


def schema(engine: str | None = None) -> sa.MetaData:
    """Turn the declarations of all tables into SQLAlchemy's objects, with the indexes that an engine has."""
    text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")  # bytewise, so a name scope is an index range
    types: dict[Any, Any] = {int: sa.Integer, "big": sa.BigInteger, str: text, bytes: sa.LargeBinary}
    declared = sa.MetaData()
    for table in ALL_TABLES:
        columns = (sa.Column(name, types[kind], nullable=False) for name, kind in table.columns.items())
        core = sa.Table(table.name, declared, *columns, sa.PrimaryKeyConstraint(*table.primary_key))
        for index in table.indexes:
            if index.engine not in (None, engine):
                continue
            where = sa.text(index.where) if index.where else None
            indexed = (core.c[column] for column in index.columns)
            sa.Index(index.name, *indexed, unique=index.is_unique, sqlite_where=where, postgresql_where=where)
    return declared
