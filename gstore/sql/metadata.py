"""The tables as SQLAlchemy's objects. Only building a statement needs them."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    text,
)

from gstore.sql import tables

_TEXT = Text().with_variant(Text(collation="C"), "postgresql")  # bytewise, so that a name scope is an index range
_TYPES: dict[Any, Any] = {int: Integer, "big": BigInteger, str: _TEXT, bytes: LargeBinary}

metadata = MetaData()


def _declare(described: tables.Table) -> None:
    columns = (Column(name, _TYPES[kind], nullable=False) for name, kind in described.columns.items())
    table = Table(described.name, metadata, *columns, PrimaryKeyConstraint(*described.primary_key))
    for name, indexed, where, is_unique in described.indexes:
        partial: dict[str, Any] = {"sqlite_where": text(where), "postgresql_where": text(where)} if where else {}
        Index(name, *(table.c[column] for column in indexed), unique=is_unique, **partial)


for _described in tables.ALL_TABLES:
    _declare(_described)
