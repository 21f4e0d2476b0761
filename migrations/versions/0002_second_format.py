"""Format 2: a store has a random identity."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade():
    table = op.create_table("store_identity", sa.Column("identity", TEXT, primary_key=True), sqlite_with_rowid=False)
    op.bulk_insert(table, [{"identity": uuid.uuid4().hex}])
    if op.get_bind().dialect.name == "postgresql":
        # Every read looks at it, and the roles of an older store were granted only the tables of their time.
        op.execute("GRANT SELECT ON store_identity TO PUBLIC")
