"""Run the recorded TensorFlow cases, the corpus, the SavedModel checks and the known faults, on both engines."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from servers import PgBouncer, Postgres, url_of

# This case expects `tf.saved_model.load` to go on serving a signature that `extract` has dropped, as in release 1.0.
# tests/test_signatures.py holds that it is gone for both loaders.
OUTDATED = "FAIL surgery generated/saved_model_v2: AssertionError: another number of results"


def passes(script: Path, where: str, *arguments: str) -> bool:
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    print(f"{script.parent.name} on {where}", done.stdout, sep="\n", end="", flush=True)
    lines = done.stdout.splitlines()
    fails_only_the_outdated_case = OUTDATED in lines and lines[-1].endswith(" passed, 1 failed")
    if done.returncode == 0 or fails_only_the_outdated_case:
        return True
    print(done.stderr[-4000:])
    return False


def main(shared: Path) -> bool:
    conformance, corpus, models = shared / "conformance/run.py", shared / "corpus/check.py", shared / "models/check.py"
    faults = shared / "faults/run.py"
    untimed = [folder.name for folder in faults.parent.iterdir() if folder.is_dir() and folder.name != "cost"]
    with Postgres() as server, PgBouncer() as pooler, ThreadPoolExecutor(2) as pool:
        pooler.front(server.create())
        for database in ("pooled", "corpus", "models"):
            server.sql(f"CREATE DATABASE {database}")

        def models_on_both_engines() -> bool:  # in turn, since they share the models that the first makes
            on_sqlite = passes(models, "SQLite")
            return passes(models, "PostgreSQL", "--store", url_of(server, database="models")) and on_sqlite

        runs = [
            pool.submit(models_on_both_engines),
            pool.submit(passes, faults, "both engines", *untimed),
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
