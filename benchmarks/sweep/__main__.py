"""Time every command and every public method of gstore, and list them, slowest first.

    python -m benchmarks.sweep [--model FOLDER] [--nodes 100000] [--postgres URL] [TEXT ...]

The jobs run on a real model and on a large generated one. Each starts from a fresh copy of a store with some history.
A command is timed as a whole process. A method is timed in this process, after the imports, and an edit with its
commit. With TEXT, only the jobs that contain one of the texts run: "gstore " picks the commands.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from . import jobs, recommender, stores, timing
from .subject import Subject

EXAMPLES = Path(__file__).parents[2] / "examples"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument(
        "--model",
        type=Path,
        default=EXAMPLES,
        metavar="FOLDER",
        help="holds two SavedModels, monday and its retraining tuesday; by default the examples",
    )
    parser.add_argument("--nodes", type=int, default=100_000, help="of the generated model; 0 leaves it out")
    parser.add_argument("--runs", type=int, default=1, help="of each job, of which the fastest counts")
    parser.add_argument("--postgres", metavar="URL", help="a server on which databases may be made and dropped")
    return parser.parse_args()


def sweep(title: str, exports: Path, scratch: Path, args: argparse.Namespace) -> bool:
    """Time the chosen jobs on the two exports in a folder, print them, and return whether all succeeded."""
    engine = stores.Postgres(args.postgres) if args.postgres else stores.Sqlite(scratch)
    timings = {}
    failures = {}
    with engine.new_store() as target:
        subject = Subject(exports, scratch, target)
        chosen = [job for job in jobs.jobs_for(subject) if any(text in job for text in args.texts or [""])]
        for job in chosen:
            try:
                timings[job] = min(timing.measure(job, subject, engine) for _ in range(args.runs))
            except timing.JobFailed as failure:
                failures[job] = failure

    print(f"# {title}\n seconds      CPU")
    for job in sorted(timings, key=timings.__getitem__, reverse=True):
        print(f"{timings[job].seconds:8.3f} {timings[job].cpu_seconds:8.3f}  {job}")
    for job, failure in failures.items():
        print(f"{'failed':>17}  {job}: {failure}")
    sys.stdout.flush()
    return not failures


def main() -> int:
    args = parse_arguments()
    timing.import_everything()
    with tempfile.TemporaryDirectory() as scratch:
        succeeded = sweep(str(args.model), args.model.resolve(), Path(scratch), args)
    if args.nodes:
        with tempfile.TemporaryDirectory() as scratch:
            recommender.write(Path(scratch), args.nodes)
            succeeded &= sweep(f"{args.nodes:,} nodes", Path(scratch), Path(scratch), args)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
