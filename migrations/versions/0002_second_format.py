"""Format 2: a store has a random identity, a blob may be stored as pieces, and a function may be renamed."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# Only a live graph has bodies. Saying so lets an engine find it by the index of names.
LIVE_NODES = """graphs g JOIN bodies b ON b.graph = g.id AND g.state = 0
    JOIN nodes n ON n.body = b.id AND n.until = 0 JOIN names nn ON nn.body = n.body AND nn.id = n.name"""
PLACE = """g.name AS graph,
    coalesce((SELECT h.name FROM listed_homes h WHERE h.graph = b.graph AND h.home = b.name), b.name) AS function"""
EDGES = f"""SELECT {PLACE}, sn.name AS source, {{port}} AS port, {{output}} AS output,
    nn.name AS consumer, {{index}} AS input_index, {{is_control}} AS is_control
    FROM {LIVE_NODES} JOIN {{table}} e ON e.body = n.body AND e.until = 0 AND e.dst = n.id
    JOIN names sn ON sn.body = e.body AND sn.id = e.src"""
REGULAR_EDGES = EDGES.format(
    table="regular_edges",
    port="e.port",
    output="CASE WHEN b.name <> '' AND e.spelling <> '' THEN substr(e.spelling, 2) END",
    index="e.pos",
    is_control=0,
)
NO_INT = "CAST(NULL AS INTEGER)"
CONTROL_EDGES = EDGES.format(
    table="control_edges", port=NO_INT, output="CAST(NULL AS TEXT)", index=NO_INT, is_control=1
)
VIEWS = {
    "v_nodes": f"""SELECT {PLACE}, nn.name AS name, o.label AS op, d.label AS device,
        CASE WHEN n.stand_in = 0 THEN 0 ELSE 1 END AS stand_in
        FROM {LIVE_NODES} JOIN labels o ON o.body = n.body AND o.id = n.op
        JOIN labels d ON d.body = n.body AND d.id = n.device""",
    "v_edges": f"{REGULAR_EDGES} UNION ALL {CONTROL_EDGES}",
    "v_attrs": f"""SELECT {PLACE}, nn.name AS node, a.key, a.kind, a.value
        FROM {LIVE_NODES} JOIN attr_values a ON a.attr_set = n.attrs""",
}


def upgrade():
    add_identity()
    add_pieces()
    add_variables()
    add_annotation_marks()
    add_homes()
    add_snapshots()
    add_blame_marks()
    add_index_of_references()
    if op.get_bind().dialect.name == "sqlite":
        add_statistics()


def add_identity():
    table = op.create_table("store_identity", sa.Column("identity", TEXT, primary_key=True), sqlite_with_rowid=False)
    op.bulk_insert(table, [{"identity": uuid.uuid4().hex}])
    if op.get_bind().dialect.name == "postgresql":
        # Every read looks at it, and the roles of an older store were granted only the tables of their time.
        op.execute("GRANT SELECT ON store_identity TO PUBLIC")


def add_pieces():
    op.create_table(
        "blob_pieces",
        sa.Column("blob", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("start", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("holder", sa.Integer(), nullable=False),
        sa.Column("holder_start", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("blob", "start"),
        sqlite_with_rowid=False,
    )
    op.create_index("blob_pieces_by_digest", "blob_pieces", ["digest"])
    grant_alike("blob_pieces", "blob_chunks")


def add_variables():
    """gstore fills the table after an upgrade, since that takes reading the graphs."""
    op.create_table(
        "listed_variables",
        sa.Column("graph", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("pos", sa.Integer(), nullable=False, autoincrement=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("name", "key", "dtype", "shape")),
        sa.Column("elements", sa.BigInteger(), nullable=False),
        sa.Column("trainable", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("graph", "pos"),
        sqlite_with_rowid=False,
    )
    op.execute(
        """CREATE VIEW v_variables AS SELECT g.name AS graph, v.name, v.key, v.dtype, v.shape,
        NULLIF(v.elements, -1) AS size, NULLIF(v.trainable, -1) AS trainable
        FROM graphs g JOIN listed_variables v ON v.graph = g.id"""
    )
    grant_alike("listed_variables", "tags")
    grant_alike("v_variables", "v_nodes")


def add_annotation_marks():
    op.create_table(
        "annotation_marks",
        sa.Column("graph", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("is_annotated", sa.Integer(), nullable=False),
    )
    grant_alike("annotation_marks", "tags")


def add_homes():
    columns = [sa.Column(name, TEXT, nullable=False) for name in ("home", "name")]
    op.create_table(
        "listed_homes",
        sa.Column("graph", sa.Integer(), nullable=False, autoincrement=False),
        *columns,
        sa.PrimaryKeyConstraint("graph", "home"),
        sqlite_with_rowid=False,
    )
    grant_alike("listed_homes", "tags")
    for name, query in VIEWS.items():
        replace_view(name, query)


def add_snapshots():
    op.create_table(
        "snapshots",
        sa.Column("body", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("section", TEXT, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("body", "section"),
    )
    grant_alike("snapshots", "tags")


def add_blame_marks():
    op.create_table(
        "blame_marks",
        *(sa.Column(name, sa.Integer(), nullable=False, autoincrement=False) for name in ("body", "node", "since")),
        sa.Column("ages", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("body", "node"),
        sqlite_with_rowid=False,
    )
    grant_alike("blame_marks", "tags")


def add_index_of_references():
    """A push finds the rows of its revisions by this, as it does in the other tables."""
    where = sa.text("since <> 1")
    op.create_index(
        "name_references_opened", "name_references", ["body", "since"], sqlite_where=where, postgresql_where=where
    )


def add_statistics():
    """As in format 1. Told that a graph has one body, SQLite reads one graph's rows for a view, not the whole table."""
    op.execute("ANALYZE sqlite_master")  # which makes the table, if a tool has dropped it
    op.execute("INSERT INTO sqlite_stat1 VALUES ('name_references', 'name_references_opened', '1000000 1000000 2')")
    op.execute("DELETE FROM sqlite_stat1 WHERE tbl = 'bodies'")
    op.execute("INSERT INTO sqlite_stat1 VALUES ('bodies', 'bodies_by_name', '1000000 1 1')")
    op.execute("ANALYZE sqlite_master")


def replace_view(name, query):
    """On PostgreSQL it keeps its grants, and the views that users have built on it."""
    connection = op.get_bind()
    create = "CREATE OR REPLACE VIEW"
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"DROP VIEW {name}")
        create = "CREATE VIEW"
    connection.exec_driver_sql(f"{create} {name} AS {query}", execution_options={"no_parameters": True})


def grant_alike(new, old):
    """Let each PostgreSQL role do with a new table or view what it may do with an old one."""
    connection = op.get_bind()
    if connection.dialect.name != "postgresql":
        return
    grants = sa.text(
        """SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = CAST(:old AS regclass)"""
    )
    for privilege, role in connection.execute(grants, {"old": old}).all():
        grant = f"GRANT {privilege} ON {new} TO {role}"  # the server has quoted the role
        connection.exec_driver_sql(grant, execution_options={"no_parameters": True})
