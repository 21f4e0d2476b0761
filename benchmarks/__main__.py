"""Measure gstore, and what one would use in its place. Every task runs in a fresh process.

    python benchmarks [--nodes 1000000] [--postgres URL] [--chart FILE] [SUITE ...]

It needs the `bench` extra. `models` and `nights` need tensorflow-cpu, and `bucket` needs s3fs and
SeaweedFS. Without a SUITE, all but `scale` run.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

SMALL, MEDIUM = 10_000, 100_000
# What is compared, our task, the peer's task, and the figure.
COMPARISONS = [
    ("load", "load", "ladybug_load", "seconds"),
    ("load, peak memory", "load", "ladybug_load", "peak MB"),
    ("size on disk", "load", "ladybug_load", "disk MB"),
    ("fanouts, cold process", "first_answer", "file_scan", "seconds"),
    ("node with its edges, warm", "lookup", "ladybug_lookup", "ms each"),
    ("topological order, cold process", "order", "rustworkx_order", "seconds"),
    ("frames, cold process", "frames", "rustworkx_order", "seconds"),
    ("summary, cold process", "summary", "file_scan", "seconds"),
    ("export", "export", "file_rewrite", "seconds"),
    ("durable one-node edit", "commit", "ladybug_commit", "ms each"),
]
WRITES = [
    ("load, with history", "ours.load", "dolt.load", "seconds"),
    ("one-node revision", "writes.commit", "dolt.commit", "ms each"),
    ("add a node with its edge", "writes.insert", "dolt.insert", "ms each"),
    ("eight writers", "writes.writers", "dolt.writers", "ms each"),
    ("diff of many moved nodes", "writes.diff", "dolt.diff", "seconds"),
    ("add 100,000 nodes", "writes.build", "peers.file_build", "seconds"),
    ("move every MatMul", "writes.move", "peers.file_move", "seconds"),
    ("extract one tower", "writes.extract", "peers.file_extract", "seconds"),
    ("fork", "writes.fork", "ours.load", "seconds"),
]
# The load that a module's tasks need first, unless it is gstore's.
LOADS = {"peers": "peers.ladybug_load", "dolt": "dolt.load"}
WHOLE_GRAPH_JOBS = [
    f"ours.{job}" for job in ("load", "order", "frames", "summary", "visit", "export", "fork", "move_many", "extract")
]
SUITES = [
    "writes",
    "peers",
    "flat",
    "queries",
    "shapes",
    "history",
    "edits",
    "patterns",
    "together",
    "weights",
    "bucket",
    "nights",
    "models",
    "explore",
]
REWRITING_SUITES = ("edits", "patterns", "together")  # which leave a store unlike a fresh one
Figures = dict[str, float]


class Bench:
    def __init__(self, scratch: Path, nodes: int, postgres: str | None, runs: int) -> None:
        self.scratch, self.nodes, self.postgres, self.runs = scratch, nodes, postgres, runs
        self.results: dict[tuple[str, int], Figures] = {}
        self.ratios: dict[str, float] = {}

    def measure(self, task: str, nodes: int | None = None, runs: int = 1) -> Figures:
        """The median of some runs of `module.function`, after whatever that needs."""
        nodes = nodes or self.nodes
        if (task, nodes) not in self.results:
            folder = self.scratch / str(nodes)
            if not folder.exists():
                folder.mkdir()
                self.spawn("graph.write", folder, nodes)
            if not task.endswith("load") and not task.startswith(("peers.file", "peers.rustworkx")):
                self.measure(LOADS.get(task.partition(".")[0], "ours.load"), nodes)
            samples = [self.spawn(task, folder, nodes) for _ in range(runs)]
            self.results[task, nodes] = {key: statistics.median(each[key] for each in samples) for key in samples[0]}
        return self.results[task, nodes]

    def forget_loads(self) -> None:
        """So that the next task gets a fresh store."""
        self.results = {
            (task, nodes): figures for (task, nodes), figures in self.results.items() if task != "ours.load"
        }

    def spawn(self, task: str, folder: Path, nodes: int) -> Figures:
        command = [sys.executable, Path(__file__).parent, "--task", task, folder, str(nodes), self.postgres or ""]
        start = time.perf_counter()
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return {"seconds": time.perf_counter() - start} | json.loads(printed.splitlines()[-1])

    def peers(self) -> Iterator[str]:
        for title, ours, theirs, figure in COMPARISONS:
            yield self.compared(title, f"ours.{ours}", f"peers.{theirs}", figure)

    def writes(self) -> Iterator[str]:
        for comparison in WRITES:
            yield self.compared(*comparison)

    def compared(self, title: str, ours: str, theirs: str, figure: str) -> str:
        """Measure two tasks, note their ratio for the chart, and return a line with both figures."""
        a, b = (self.measure(task, runs=self.runs)[figure] for task in (ours, theirs))
        peer = theirs.removeprefix("peers.").replace(".", "_")
        if not peer.startswith("ours"):
            self.ratios[f"{title} ({peer.partition('_')[0]})"] = a / b
        return f"{title:34} {a:9.4g} / {b:<9.4g} {figure:8} = {a / b:.2f} of {peer}"

    def flat(self) -> Iterator[str]:
        for task in ("lookup", "commit", "insert", "neighbour_diff"):
            a, b = (self.measure(f"ours.{task}", nodes, self.runs)["ms each"] for nodes in (self.nodes, SMALL))
            yield f"{task:34} {a:9.4g} / {b:<9.4g} ms each  = {a / b:.2f} of that on {SMALL:,} nodes"

    def scale(self) -> Iterator[str]:
        for job in WHOLE_GRAPH_JOBS:
            large, small = (self.measure(job, nodes) for nodes in (10 * self.nodes, self.nodes))
            for figure in ("seconds", "peak MB"):
                a, b = large[figure], small[figure]
                yield f"{f'{job}, ten times the nodes':34} {a:9.4g} / {b:<9.4g} {figure:8} = {a / b:.2f}"

    def models(self) -> Iterator[str]:
        folder = self.scratch / "models"
        folder.mkdir()
        self.spawn("models.write", folder, nodes=2)
        for job in ("load", "shapes", "variable", "comparison", "export", "freeze"):
            a, b = (
                statistics.median(self.spawn(f"models.{side}_{job}", folder, 2)["seconds"] for _ in range(self.runs))
                for side in ("our", "their")
            )
            yield f"{job:34} {a:9.4g} / {b:<9.4g} seconds  = {a / b:.2f} of TensorFlow"

    def listed(self, task: str, nodes: int | None = None) -> Iterator[str]:
        for title, value in self.measure(task, nodes).items():
            if title not in ("seconds", "peak MB"):
                yield f"{title:64} {value:9.4g}"

    def queries(self) -> Iterator[str]:
        yield from self.listed("ours.queries")
        yield from self.listed("ours.structure", MEDIUM)

    def shapes(self) -> Iterator[str]:
        for nodes in (MEDIUM, self.nodes):
            ours, load = (self.measure(f"ours.{task}", nodes) for task in ("shapes", "load"))
            times = (
                f"{ours['seconds']:9.4g} / {load['seconds']:<9.4g} seconds  = {ours['seconds'] / load['seconds']:.2f}"
            )
            yield f"{f'all shapes of {nodes:,} nodes':34} {times} of the load, {ours['tensors of known rank']:,} known"

    def edits(self) -> Iterator[str]:
        yield from self.listed("edits.wide")
        for nodes in (MEDIUM, self.nodes):
            yield from (f"{line} on {nodes:,} nodes" for line in self.listed("edits.surgery", nodes))

    def patterns(self) -> Iterator[str]:
        for nodes in (SMALL, MEDIUM, self.nodes):
            yield f"{'load, s':64} {self.measure('ours.load', nodes)['seconds']:9.4g} on {nodes:,} nodes"
            yield from (f"{line} on {nodes:,} nodes" for line in self.listed("edits.patterns", nodes))

    def together(self) -> Iterator[str]:
        for nodes in (SMALL, MEDIUM, self.nodes):
            yield from (f"{line} on {nodes:,} nodes" for line in self.listed("together.merge_and_push", nodes))

    def explore(self) -> Iterator[str]:
        for task in ("browsing.pages", "browsing.crowd"):
            for nodes in (SMALL, self.nodes):
                yield from (f"{line} on {nodes:,} nodes" for line in self.listed(task, nodes))

    def history(self) -> Iterator[str]:
        yield from self.listed("edits.history", SMALL)

    def weights(self) -> Iterator[str]:
        folder = self.scratch / "weights"
        folder.mkdir()
        self.spawn("weights.write", folder, nodes=2)
        for task in ("load", "export", "update"):
            figures = self.spawn(f"weights.{task}", folder, nodes=2)
            shown = ", ".join(f"{value:,.1f} {figure}" for figure, value in figures.items())
            yield f"{f'{task} with a 1 GiB variable':34} {shown}"

    def bucket(self) -> Iterator[str]:
        folder = self.scratch / "bucket"
        folder.mkdir()
        self.spawn("weights.write", folder, nodes=2)
        sys.path.append(str(Path(__file__).parent.parent / "scripts"))
        with import_module("servers").S3() as server:
            os.environ.update(server.start().environment)
            for job in ("load", "export"):
                title = f"{job} of 1 GiB through S3"
                runs = [
                    [self.spawn(f"bucket.{side}_{job}", folder, 2) for side in ("our", "their")]
                    for _ in range(self.runs)
                ]
                for figure in ("seconds", "peak MB"):
                    a, b = (statistics.median(run[figure] for run in side) for side in zip(*runs, strict=True))
                    yield f"{title:34} {a:9.4g} / {b:<9.4g} {figure:8} = {a / b:.2f} of a plain copy"

    def nights(self) -> Iterator[str]:
        folder = self.scratch / "nights"
        folder.mkdir()
        self.spawn("nights.write", folder, nodes=2)
        for keeper in ("ours", "folders", "tar", "zipnn"):
            for title, value in self.spawn(f"nights.{keeper}", folder, nodes=2).items():
                if title not in ("seconds", "peak MB"):
                    yield f"{keeper:8} {title:32} {value:9.4g}"


def draw_chart(ratios: dict[str, float], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7.5, 0.6 + 0.3 * len(ratios)), layout="constrained")
    colours = ["#0969da" if ratio <= 1 else "#bf8700" for ratio in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), 0.6, color=colours), fmt="%.2f", padding=3)
    axes.axvline(1, color="#57606a", linewidth=0.8, linestyle="--", zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("gstore's cost as a multiple of the peer's; less is better")
    figure.savefig(path, dpi=110)


def run_task(task: str, folder: str, nodes: str, postgres: str) -> None:
    module, _, function = task.partition(".")
    figures = getattr(import_module(module), function)(
        import_module("graph").Setting(Path(folder), int(nodes), postgres)
    )
    print(json.dumps({"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024} | (figures or {})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join([*SUITES, "scale"]))
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3, help="for writes, peers, flat and models; the median counts")
    parser.add_argument("--postgres", metavar="URL", help="a server on which databases may be made and dropped")
    parser.add_argument("--chart", type=Path, help="draw the writes and peers suites to this file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.nodes, args.postgres, args.runs)
        for suite in args.suites or SUITES:
            print(f"# {suite}")
            for line in getattr(bench, suite)():
                print(line, flush=True)
            if suite in REWRITING_SUITES:
                bench.forget_loads()
    if args.chart:
        draw_chart(bench.ratios, args.chart)


if __name__ == "__main__":
    run_task(*sys.argv[2:]) if sys.argv[1:2] == ["--task"] else main()
