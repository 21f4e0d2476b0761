"""Run the recorded TensorFlow cases and the corpus of real files, on both engines at once."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def passes(script: Path, *arguments: str) -> bool:
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    print(f"{script.name} on {'PostgreSQL' if arguments else 'SQLite'}", done.stdout, sep="\n", end="", flush=True)
    if done.returncode:
        print(done.stderr[-4000:])
    return done.returncode == 0


def run_all(shared: Path, *arguments: str) -> list[bool]:
    return [passes(shared / script, *arguments) for script in ("corpus/check.py", "conformance/run.py")]


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        engines = [(), ("--store", os.environ["GSTORE_TEST_POSTGRES"])]
        results = pool.map(lambda arguments: run_all(Path(sys.argv[1]), *arguments), engines)
    sys.exit(not all(map(all, results)))
