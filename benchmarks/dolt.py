"""The writing jobs in DoltLite, which is SQLite with commits and diffs. It keeps history, and validates nothing."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from graph import Setting, each_after_first, megabytes, racing, seconds
from peers import parsed, producer

PATIENCE_SECONDS = 60
TABLES = (
    "CREATE TABLE node (name TEXT PRIMARY KEY, op TEXT, device TEXT, definition BLOB)",
    "CREATE TABLE edge (consumer TEXT, slot INTEGER, source TEXT, PRIMARY KEY (consumer, slot))",
)


def driver() -> Any:
    """Return the module sqlite3, which runs on DoltLite if that is imported first."""
    import doltlite  # noqa: F401, I001
    import sqlite3

    return sqlite3


class Database:
    """A connection to a DoltLite file."""

    def __init__(self, path: Path) -> None:
        self.connection = driver().connect(path, isolation_level=None, timeout=600)

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def revision(self) -> Iterator[Any]:
        """Yield the connection, and make what the block writes one revision."""
        with self.connection:  # this ends the transaction, or rolls it back
            self.connection.execute("BEGIN IMMEDIATE")
            yield self.connection
            self.connection.execute("SELECT dolt_commit('-A', '-m', 'Benchmark')").fetchone()

    def move(self, name: str) -> None:
        """Commit another device for one node."""
        with self.revision() as connection:
            connection.execute(
                "UPDATE node SET device = iif(device = '/cpu:1', '/cpu:2', '/cpu:1') WHERE name = ?", [name]
            )

    def add_after(self, source: str, name: str) -> None:
        """Commit a new node with its edge."""
        with self.revision() as connection:
            connection.execute("INSERT INTO node VALUES (?, 'Relu', '', x'')", [name])
            connection.execute("INSERT INTO edge VALUES (?, 0, ?)", [name, source])


@contextmanager
def spare_file(setting: Setting) -> Iterator[Path]:
    """Yield a copy of the loaded file, so that each run starts alike."""
    with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
        yield Path(shutil.copy(setting.folder / "dolt.db", folder))


def load(setting: Setting) -> dict[str, float]:
    for file in setting.folder.glob("dolt.db*"):
        file.unlink()
    nodes = parsed(setting).node
    rows = ((node.name, node.op, node.device, node.SerializeToString()) for node in nodes)
    edges = ((node.name, slot, producer(tensor)) for node in nodes for slot, tensor in enumerate(node.input))
    with closing(Database(setting.folder / "dolt.db")) as database, database.revision() as connection:
        for table in TABLES:
            connection.execute(table)
        connection.executemany("INSERT INTO node VALUES (?, ?, ?, ?)", rows)
        connection.executemany("INSERT INTO edge VALUES (?, ?, ?)", edges)
        connection.execute("CREATE INDEX fanouts ON edge (source)")
    return {"disk MB": megabytes(setting, "dolt.db")}


def commit(setting: Setting) -> dict[str, float]:
    with spare_file(setting) as path, closing(Database(path)) as database:
        return each_after_first(database.move, setting.sample(300))


def insert(setting: Setting) -> dict[str, float]:
    with spare_file(setting) as path, closing(Database(path)) as database:
        return each_after_first(lambda names: database.add_after(*names), setting.additions(300))


def move_each(path: Path, names: list[str]) -> None:
    """Commit once for each node, as one of several writers."""
    with closing(Database(path)) as database:
        for name in names:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while time.monotonic() < deadline:
                with suppress(driver().OperationalError):  # DoltLite refuses a commit if another came between
                    database.move(name)
                    break
            else:
                raise RuntimeError(f"DoltLite keeps refusing to move {name!r}")


def writers(setting: Setting) -> dict[str, float]:
    with spare_file(setting) as path:
        return racing(move_each, path, setting)


def diff(setting: Setting) -> dict[str, float]:
    with spare_file(setting) as path, closing(Database(path)) as database:
        with database.revision() as connection:
            connection.execute("UPDATE node SET device = '/cpu:1' WHERE op = 'MatMul'")
        changes = "SELECT to_name, from_device, to_device FROM dolt_diff_node('HEAD~1', 'HEAD')"
        return {"seconds": seconds(lambda: connection.execute(changes).fetchall()[0])}
