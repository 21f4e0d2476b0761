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
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        grant_as_for_chunks(connection)


def grant_as_for_chunks(connection):
    """Whoever may read or write the chunks of blobs may do the same to their pieces."""
    grants = connection.exec_driver_sql(
        """SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'blob_chunks'::regclass"""
    )
    for privilege, role in grants.fetchall():
        grant = f"GRANT {privilege} ON blob_pieces TO {role}"  # the server has quoted the role
        connection.exec_driver_sql(grant, execution_options={"no_parameters": True})
