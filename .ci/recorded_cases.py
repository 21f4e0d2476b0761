"""Run the recorded TensorFlow cases, the corpus, the SavedModel checks and the known faults, on both engines."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

from servers import PgBouncer, Postgres, url_of

TIMED_GROUP = "cost"
# These expect a load to take the first meta graph. It takes the one that serves: tests/formats/test_serving_files.py.
OUTDATED = {f"FAIL {check} generated/saved_model_v1" for check in ("roundtrip", "analyses", "surgery")}


def untimed_groups(faults: Path) -> list[str]:
    """Return the names of the folders that hold reproductions of faults, apart from the timed ones."""
    return sorted({script.parent.name for script in faults.glob("*/*.py")} - {TIMED_GROUP})


def passes(script: Path, where: str, *arguments: str) -> bool:
    start = time.monotonic()
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    title = f"{script.parent.name}/{script.name} on {where}, in {time.monotonic() - start:.0f} s"
    print(title, done.stdout, sep="\n", end="", flush=True)
    failures = {line.partition(":")[0] for line in done.stdout.splitlines() if line.startswith("FAIL ")}
    fails_only_the_outdated = failures == OUTDATED and done.stdout.rstrip().endswith(f" passed, {len(OUTDATED)} failed")
    if done.returncode == 0 or fails_only_the_outdated:
        return True
    print(done.stderr[-4000:])
    return False


def main(shared: Path) -> bool:
    conformance, corpus, models = shared / "conformance/run.py", shared / "corpus/check.py", shared / "models/check.py"
    faults, fault_folders = shared / "faults/run.py", [shared / "faults", shared / "faults/open"]
    with Postgres() as server, PgBouncer() as pooler, ThreadPoolExecutor(2) as pool:
        pooler.front(server.create())
        for database in ("pooled", "corpus", "models"):
            server.sql(f"CREATE DATABASE {database}")

        def models_on_both_engines() -> bool:  # in turn, since they share the models that the first makes
            engines = [("SQLite",), ("PostgreSQL", "--store", url_of(server, database="models"))]
            results = [passes(models, *engine) for engine in engines]
            results += [passes(models.with_name("check_jobs.py"), *engine) for engine in engines]
            return all(results)

        runs = [
            pool.submit(models_on_both_engines),
            *(
                pool.submit(passes, faults, "both engines", "--faults", str(folder), *untimed_groups(folder))
                for folder in fault_folders
            ),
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
