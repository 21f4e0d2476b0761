"""Format 2: a store has a random identity, and a blob may be stored as pieces."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade():
    add_identity()
    add_pieces()
    add_variables()
    add_annotation_marks()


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
