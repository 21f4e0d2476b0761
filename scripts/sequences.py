#!/usr/bin/env python3
"""Take random edits and history steps on small SavedModels, with TensorFlow as the judge. The tests run a few seeds.

    scripts/sequences.py [--seeds 100] [--seed 0] [--steps 20] [--keep FOLDER]

A step must be refused and change nothing, or warn, or leave a model that both loaders run alike, with the results that
its verb keeps. At the end every revision must export as it did at first, and the stores must verify.
"""

import argparse
import hashlib
import random
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))  # for the judges

from graphs import commit
from loaders import assert_same, run_folder
from sequence_edits import Output, Results, everything, nothing, random_edit, random_kinds
from sequence_models import WIDTH, Family, family

import gstore
from gstore import DType, proto

BATCH = 2
MOST_GRAPHS = 2


class Step(NamedTuple):
    text: str
    take: Callable[[], object]
    keeps: Callable[[Results], Results] = nothing


class Seen(NamedTuple):
    """A revision while it was the head. It has no results if the loaders failed on it or disagreed."""

    digest: str
    results: Results | None


def served(view: gstore.View) -> list[str]:
    return sorted(key for key in view.signature_defs if not key.startswith("__"))


def feed(key: str, info: proto.TensorInfo) -> np.ndarray:
    """The values depend only on the key's last letter, which a rename keeps."""
    shape = [BATCH if dim.size < 0 else dim.size for dim in info.tensor_shape.dim] or [BATCH, WIDTH]
    values = np.random.default_rng(ord(key[-1])).normal(size=shape).astype(np.float32)
    return values.astype(np.float64) if info.dtype == DType.DOUBLE else values


def run(view: gstore.View) -> Results:
    """Raises unless both loaders run every signature alike, and `check` finds no error."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        view.export(Path(scratch, "model"))
        for signature in served(view):
            feeds = {key: feed(key, info) for key, info in view.signature_defs[signature].inputs.items()}
            for key, value in run_folder(Path(scratch, "model"), feeds, signature).items():
                results[Output(signature, key)] = value
    faults = view.check(gstore.Rules())  # a breach that is older than its rule may stay
    assert [str(fault) for fault in faults if fault.severity == "error"] == []
    return results


def export_digest(view: gstore.View) -> str:
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory() as scratch:
        view.export(Path(scratch, "model"))
        for file in sorted(path for path in Path(scratch).rglob("*") if path.is_file()):
            digest.update(str(file.relative_to(scratch)).encode() + file.read_bytes())
    return digest.hexdigest()


def short(argument: object) -> str:
    return (
        f"<{type(argument).__name__}>" if isinstance(argument, proto.GraphDef | proto.NodeDef) else f"{argument!r:.200}"
    )


class Sequence:
    """A graph and its forks under random steps. `told` lists the steps, and `counts` how they ended."""

    def __init__(self, store: gstore.Store, remote: gstore.Store, models: Family, seed: int) -> None:
        self.store = store
        self.remote = remote
        self.models = models
        self.chance = random.Random(seed)
        self.kinds = random_kinds(self.chance)
        self.told: list[str] = []
        self.counts: Counter[str] = Counter()
        self.seen: dict[tuple[gstore.Graph, int], Seen] = {}
        self.results: dict[str, Results] = {}  # by the export's digest
        self.graphs = [store.load("g0", models.first)]
        self.look(self.graphs[0])

    def look(self, graph: gstore.Graph) -> Results:
        """Note the head's export and run it."""
        view = graph.view()
        digest = export_digest(view)
        self.seen[graph, graph.head] = Seen(digest, None)
        if digest not in self.results:
            self.results[digest] = run(view)
        self.seen[graph, graph.head] = Seen(digest, self.results[digest])
        return self.results[digest]

    def sound_revisions(self, graph: gstore.Graph) -> list[int]:
        return [number for number in range(1, graph.head + 1) if self.seen[graph, number].results is not None]

    def sound_changes(self, graph: gstore.Graph) -> list[int]:
        """The revisions that led from one running model to another."""
        sound = self.sound_revisions(graph)
        return [number for number in sound if number - 1 in sound]

    def relative(self, graph: gstore.Graph) -> gstore.Graph:
        return self.chance.choice([each for each in self.graphs if each != graph] or [graph])

    def prefer(self) -> str | None:
        return self.chance.choice([None, "ours", "theirs"])

    def results_of(self, graph: gstore.Graph, revision: int) -> Callable[[Results], Results]:
        return lambda before: self.seen[graph, revision].results

    def mutate(self, graph: gstore.Graph) -> Step:
        view = graph.view()
        if not served(view):  # each side of a merge removed another
            return self.restore(graph)
        edit = random_edit(self.chance, self.kinds, view, served(view))

        def take() -> None:
            with graph.mutate(check=edit.check) as m:
                body = m.function(edit.function) if edit.function else m
                for verb, *arguments in edit.calls:
                    getattr(body, verb)(*arguments)

        text = "; ".join(f"{verb}({', '.join(map(short, arguments))})" for verb, *arguments in edit.calls)
        return Step(f"{text} in {edit.function}" if edit.function else text, take, edit.keeps)

    def update(self, graph: gstore.Graph) -> Step:
        folder = self.chance.choice([self.models.first, self.models.second])
        with gstore.open(":memory:") as store:
            loaded = store.load("file", folder).view()
            digest = export_digest(loaded)
            if digest not in self.results:
                self.results[digest] = run(loaded)
        return Step(f"update(export {folder.name})", partial(graph.update, folder), lambda _: self.results[digest])

    def revert(self, graph: gstore.Graph) -> Step:
        revision = self.chance.choice(self.sound_changes(graph) or [1])
        keeps = self.results_of(graph, revision - 1) if revision == graph.head else nothing
        return Step(f"revert({revision})", partial(graph.revert, revision), keeps)

    def restore(self, graph: gstore.Graph) -> Step:
        revision = self.chance.choice(self.sound_revisions(graph))
        return Step(f"restore({revision})", partial(graph.restore, revision), self.results_of(graph, revision))

    def fork(self, graph: gstore.Graph) -> Step:
        name = f"g{len(self.store)}"
        revision = self.chance.choice(self.sound_revisions(graph))

        def take() -> None:
            fork = graph.fork(name, revision)
            self.graphs = [*self.graphs, fork][-MOST_GRAPHS:]
            self.look(fork)
            assert self.seen[fork, 1].digest == self.seen[graph, revision].digest

        return Step(f"fork({name!r}, {revision})", take, everything)

    def merge(self, graph: gstore.Graph) -> Step:
        other, prefer = self.relative(graph), self.prefer()
        return Step(f"merge({other.name!r}, {prefer!r})", partial(graph.merge, other, prefer))

    def cherry_pick(self, graph: gstore.Graph) -> Step:
        other, prefer = self.relative(graph), self.prefer()
        revision = self.chance.choice(self.sound_changes(other) or [1])
        text = f"cherry_pick({other.name!r}, {revision}, {prefer!r})"
        return Step(text, partial(graph.cherry_pick, other, revision, prefer))

    def rebase(self, graph: gstore.Graph) -> Step:
        other = self.relative(graph)
        return Step(f"rebase({other.name!r})", partial(graph.rebase, other))

    def push(self, graph: gstore.Graph) -> Step:
        def take() -> None:
            graph.push(self.remote)
            assert self.remote[graph.name].log() == graph.log()

        return Step("push()", take, everything)

    def step(self) -> None:
        graph = self.chance.choice(self.graphs)
        [make_up] = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        if len(self.graphs) == 1:
            make_up = self.chance.choice([make_up, Sequence.fork])
        self.judge(graph, make_up(self, graph))

    def judge(self, graph: gstore.Graph, step: Step) -> None:
        head = graph.head
        before = self.seen[graph, head]
        self.told.append(f"{graph.name}@{head}: {step.text}")
        self.counts["steps"] += 1
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", gstore.GraphWarning)
                step.take()
        except gstore.Error as error:
            self.told[-1] += f"  # refused: {error.kind}"
            self.counts["refused"] += 1
            assert not isinstance(error, gstore.StoreError), error
            assert graph.head == head and export_digest(graph.view()) == before.digest
            return

        warned = sorted({each.message.fault.kind for each in caught if each.category is gstore.GraphWarning})
        if not warned:
            self.counts["run alike"] += 1
            after = self.look(graph)
            wanted = step.keeps(before.results)
            assert_same({output: after[output] for output in after if output in wanted}, wanted)
            return

        self.told[-1] += f"  # warned: {', '.join(warned)}"
        self.counts["warned"] += 1
        try:
            self.look(graph)
        except Exception:  # TensorFlow has many kinds
            self.counts["warned, and did not run alike"] += 1
            self.go_back(graph, head)

    def go_back(self, graph: gstore.Graph, revision: int) -> None:
        """Later steps can be judged only on a model that runs."""
        self.told.append(f"{graph.name}@{graph.head}: set_rules(Rules()), and restore({revision})")
        commit(graph, ("set_rules", gstore.Rules()))
        self.seen[graph, graph.head] = Seen(export_digest(graph.view()), None)
        graph.restore(revision)
        self.look(graph)
        assert self.seen[graph, graph.head].digest == self.seen[graph, revision].digest

    def judge_the_past(self) -> None:
        self.told.append("export every revision, and verify")
        for (graph, revision), seen in self.seen.items():
            assert export_digest(graph.view(revision)) == seen.digest, f"{graph.name}@{revision}"
        for name, pushed in self.remote.items():
            for revision in range(1, pushed.head + 1):
                assert export_digest(pushed.view(revision)) == self.seen[self.store[name], revision].digest
        self.store.verify()
        self.remote.verify()

    def play(self, steps: int) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gstore.GraphWarning)
            try:
                for _ in range(steps):
                    self.step()
                self.judge_the_past()
            except Exception as error:
                raise AssertionError("\n  ".join([f"{self.models.name} failed at the last of:", *self.told])) from error


WEIGHTS = {
    Sequence.mutate: 24,
    Sequence.update: 2,
    Sequence.revert: 4,
    Sequence.restore: 1,
    Sequence.fork: 1,
    Sequence.merge: 4,
    Sequence.cherry_pick: 3,
    Sequence.rebase: 3,
    Sequence.push: 1,
}


def play_seed(folder: Path, seed: int, steps: int) -> Counter[str]:
    """Returns the counts. The store of a seed that fails is left in the folder."""
    with gstore.open(":memory:") as store, gstore.open(":memory:") as remote:
        sequence = Sequence(store, remote, family(folder, seed), seed)
        try:
            sequence.play(steps)
        except AssertionError as failure:
            cause = "".join(traceback.format_exception(failure.__cause__, limit=-3))
            print(f"Seed {seed}: {failure}\n{cause[-2000:]}", flush=True)
            store.copy(Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=folder), "gstore.db"))
            sequence.counts["failed"] += 1
    return sequence.counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in (("--seeds", 100), ("--seed", 0), ("--steps", 20)):
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a folder for the models, and the stores of the seeds that fail")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.seed, args.seed + args.seeds):
            counts["seeds"] += 1
            counts += play_seed(args.keep or Path(scratch), seed, args.steps)
            print(f"After seed {seed}:", ", ".join(f"{count:,} {what}" for what, count in counts.items()), flush=True)
    sys.exit(1 if counts["failed"] else 0)


if __name__ == "__main__":
    main()
