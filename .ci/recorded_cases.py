"""Run the recorded TensorFlow cases and the corpus of real files: on SQLite, on PostgreSQL, and through PgBouncer."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from servers import PgBouncer, Postgres, url_of


def passes(script: Path, where: str, *arguments: str) -> bool:
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    print(f"{script.parent.name} on {where}", done.stdout, sep="\n", end="", flush=True)
    if done.returncode:
        print(done.stderr[-4000:])
    return done.returncode == 0


def main(shared: Path) -> bool:
    conformance, corpus = shared / "conformance/run.py", shared / "corpus/check.py"
    with Postgres() as server, PgBouncer() as pooler, ThreadPoolExecutor(2) as pool:
        pooler.front(server.create())
        for database in ("pooled", "corpus"):
            server.sql(f"CREATE DATABASE {database}")
        runs = [
            pool.submit(passes, conformance, "PgBouncer", "--store", url_of(pooler, database="pooled")),
            pool.submit(passes, conformance, "PostgreSQL", "--store", server.url),
            pool.submit(passes, corpus, "PostgreSQL", "--store", url_of(server, database="corpus")),
            pool.submit(passes, conformance, "SQLite"),
            pool.submit(passes, corpus, "SQLite"),
        ]
        results = [run.result() for run in runs]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
