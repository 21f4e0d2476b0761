"""Format 3, of release 2.0: tensors are encoded, can be freed or kept in an object store, and revisions have notes.

An empty part `tensor/KEY` now marks a tensor that was dropped, which release 1.1 would misread. No row is rewritten.
On SQLite, three indexes are built anew.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ISO_TIME = {
    "sqlite": "strftime('%Y-%m-%dT%H:%M:%SZ', {0} / 1000000, 'unixepoch')",
    "postgresql": """to_char(to_timestamp({0} / 1000000) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')""",
}
LIVE_NOTES = "graphs g JOIN notes n ON n.graph = g.id WHERE g.state = 0"
STATISTICS = [
    ("nodes", "nodes_by_name", "1000000 1000000 2 1"),
    ("regular_edges", "regular_edges_by_src", "1000000 1000000 2 2 1 1 1 1 1"),
    ("control_edges", "control_edges_by_src", "1000000 1000000 2 2 1 1 1"),
    ("notes", "notes", "1000000 100000 50000 5 1 1"),
]
IS_NAMED = "nn.id = n.name"  # in the views of format 2
BY_KEY = "n.id = nn.id"
BY_INDEX = "n.name = nn.id AND n.name <> n.id"
VIEWS = {
    "v_notes": f"""SELECT g.name AS graph, n.revision, n.topic, n.key, n.kind, n.value, n.author, {{time}} AS time
        FROM {LIVE_NOTES}""",
    "v_metadata": f"""SELECT g.name AS graph, n.revision, n.key, n.value,
        CASE WHEN n.kind IN ('integer', 'real') AND n.value NOT IN ('nan', 'inf', '-inf')
            THEN CAST(n.value AS DOUBLE PRECISION) END AS number,
        n.author, {{time}} AS time
        FROM {LIVE_NOTES} AND n.topic = 'metadata' AND n.kind <> 'removed' AND n.time = (
            SELECT max(m.time) FROM notes m
            WHERE m.graph = n.graph AND m.topic = n.topic AND m.revision = n.revision AND m.key = n.key)""",
}


def upgrade():
    add_tensor_chunks()
    add_objects()
    add_notes()
    op.drop_index("revisions_by_time", "revisions")  # times never fall, so a search can bisect the numbers
    if op.get_bind().dialect.name == "sqlite":
        index_fewer_names()
        index_whole_edges()
        add_statistics()


def add_tensor_chunks():
    op.create_table(
        "tensor_chunks",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=True),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("base", sa.Integer(), nullable=False),
        sa.Column("stored_size", sa.Integer(), nullable=False),
        sa.Column("object", TEXT, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("tensor_chunks_by_digest", "tensor_chunks", ["digest"])
    op.create_index("tensor_chunks_by_base", "tensor_chunks", ["base"])
    op.add_column("blob_chunks", sa.Column("encoded", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("blobs", sa.Column("state", sa.Integer(), nullable=False, server_default="0"))
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE tensor_chunks ALTER COLUMN data SET STORAGE EXTERNAL")  # it is compressed already
    grant_alike("tensor_chunks", "blob_chunks")
    grant_alike("tensor_chunks_id_seq", "blobs_id_seq")


def add_objects():
    op.add_column("store_identity", sa.Column("weights", TEXT, nullable=False, server_default=""))
    is_object = sa.text("object <> ''")
    op.create_index(
        "tensor_chunks_by_object", "tensor_chunks", ["object"], sqlite_where=is_object, postgresql_where=is_object
    )
    op.create_table(
        "unused_objects",
        sa.Column("name", TEXT, primary_key=True),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    grant_alike("unused_objects", "blob_chunks")


def add_notes():
    op.create_table(
        "notes",
        sa.Column("graph", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("topic", TEXT, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("key", TEXT, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False, autoincrement=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("author", "kind", "value")),
        sa.PrimaryKeyConstraint("graph", "topic", "revision", "key", "time"),
        sqlite_with_rowid=False,
    )
    op.add_column("graphs", sa.Column("notes_seal", TEXT, nullable=False, server_default=""))
    grant_alike("notes", "tags")
    connection = op.get_bind()
    for name, query in VIEWS.items():
        query = query.replace("{time}", ISO_TIME[connection.dialect.name].format("n.time"))
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}", execution_options={"no_parameters": True})
        grant_alike(name, "v_revisions")


def index_fewer_names():
    """Leave out of the index of names each node whose id is that of its name, as a loaded node's is.

    The views get a condition that is always true, and tells SQLite the two ways from a name to its node.
    """
    op.drop_index("nodes_by_name", "nodes")
    op.create_index("nodes_by_name", "nodes", ["body", "name", "until"], sqlite_where=sa.text("name <> id"))
    connection = op.get_bind()
    views = "SELECT name, sql FROM sqlite_master WHERE name IN ('v_nodes', 'v_edges', 'v_attrs')"
    for name, create in connection.exec_driver_sql(views).all():
        connection.exec_driver_sql(f"DROP VIEW {name}")
        connection.exec_driver_sql(create.replace(IS_NAMED, f"{IS_NAMED} AND ({BY_KEY} OR {BY_INDEX})"))


def index_whole_edges():
    """Give the indexes of edges by source every column, so that finding a node's consumers reads nothing else."""
    columns = ["body", "src", "until", "dst", "pos", "since"]
    for table, more in (("regular_edges", ["port", "spelling"]), ("control_edges", [])):
        op.drop_index(f"{table}_by_src", table)
        op.create_index(f"{table}_by_src", table, columns + more)


def add_statistics():
    """As in format 1, so that SQLite uses the indexes whatever the store holds."""
    op.execute("ANALYZE sqlite_master")  # which makes the table, if a tool has dropped it
    for row in STATISTICS:
        op.get_bind().exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", row)
    op.execute("ANALYZE sqlite_master")


def grant_alike(new, old):
    """Let each PostgreSQL role do with a new table, view or sequence what it may do with an old one."""
    connection = op.get_bind()
    if connection.dialect.name != "postgresql":
        return
    grants = sa.text(
        """SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
        FROM pg_class, aclexplode(relacl) WHERE oid = CAST(:old AS regclass)"""
    )
    for privilege, role in connection.execute(grants, {"old": old}).all():
        grant = f"GRANT {privilege} ON {new} TO {role}"  # the server has quoted the role
        connection.exec_driver_sql(grant, execution_options={"no_parameters": True})
