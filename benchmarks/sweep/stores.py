"""Making and copying stores quickly, on either engine, so that each job can have its own."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Sqlite:
    """Stores that are files under a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def new_store(self, original: str | None = None) -> Iterator[str]:
        """Yield the path for a new store, or of a copy of one that is closed. It is removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            target = Path(folder, "gstore.db")
            if original:
                shutil.copy(original, target)
            yield str(target)


class Postgres:
    """Stores that are databases on a server."""

    def __init__(self, url: str) -> None:
        self._url = url

    @contextmanager
    def new_store(self, original: str | None = None) -> Iterator[str]:
        """Yield the URL for a new store, or of a copy of one that is closed. It is dropped afterwards."""
        import psycopg

        name = f"gstore_sweep_{uuid.uuid4().hex}"
        template = original.rpartition("dbname=")[2] if original else "template0"
        with psycopg.connect(self._url, autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
            try:
                yield f"{self._url}{'&' if '?' in self._url else '?'}dbname={name}"
            finally:
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")


Engine = Sqlite | Postgres
