"""Write gstore/sql/compiled.json: the text of each statement that a lookup may run on SQLite.

Run it after changing one of them. A test fails until then.
"""

import inspect
import json
from collections.abc import Iterator
from itertools import product

from gstore.sql import blob_reads, catalog, guard, lookups, snapshots
from gstore.sql.engines.sqlite import SqliteSession
from gstore.sql.statements import SHIPPED, Statement

MODULES = (blob_reads, catalog, guard, lookups, snapshots)  # whose statements have only flags for options


def variants(statement: Statement) -> Iterator[Statement]:
    _, *flags = inspect.signature(statement.build).parameters
    for values in product((False, True), repeat=len(flags)):
        yield statement(*values)


def compiled() -> dict[str, str]:
    declared = [each for module in MODULES for each in vars(module).values() if isinstance(each, Statement)]
    return {
        variant.key(syntax): variant.compile(syntax)
        for statement in declared
        for variant in variants(statement)
        for syntax in (SqliteSession.single_syntax, SqliteSession.list_syntax)
    }


if __name__ == "__main__":
    SHIPPED.write_text(json.dumps(compiled(), indent=1, sort_keys=True) + "\n")
