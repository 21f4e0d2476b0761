#!/usr/bin/env python3
"""Take random edits and history steps on small SavedModels, with TensorFlow as the judge. The tests run a few seeds.

    scripts/sequences.py [--seeds 100] [--seed 0] [--steps 20] [--keep FOLDER]

Each seed takes `--steps` steps, valid and invalid, and the last line counts them all. A step must be refused and change
nothing, or leave a model that all three loaders run alike, with the results that its verb keeps. A commit must be
refused for findings exactly when whole checks before and after it differ. At the end every revision must export as it
did at first, and the stores must verify.

No check knows the batch size that a client will send. So after a careless edit or a merge, a model may fail on the
sizes that it is fed, provided that all loaders load it. Such steps are counted apart, and undone.
"""

import argparse
import gc
import hashlib
import random
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))  # for the judges

from graphs import commit
from loaders import assert_same, run_signatures
from sequence_careless_edits import CarelessEdits, careless_edit
from sequence_edits import Edit, Edits, Kind, Output, Results, everything, nothing, random_edit, random_kinds
from sequence_models import WIDTH, Family, family
from whole_checks import whole_check_oracle

import gstore
from gstore import DType, proto
from gstore.api.view import state_of

BATCH = 2
RESULTS: dict[str, Results] = {}  # by the digest of an export, so that the loaders run none twice
MOST_GRAPHS = 2
# TensorFlow's arithmetic optimizer gives the wrong sign to a fetched Neg of a call that ends in a Neg.
SESSION_CONFIG = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"arithmetic_optimization": "OFF"}})
DEPENDS_ON_SIZES = re.compile(r"shape|size|dim|matrix|rank|\dD", re.IGNORECASE)  # in the message of a failed run


class Step(NamedTuple):
    """An edit or a history operation. `keeps` gives the results that must follow it."""

    text: str
    take: Callable[[], object]
    keeps: Callable[[Results], Results] = nothing
    edit: Edit | None = None  # None for a step of history


class Seen(NamedTuple):
    """A revision while it was the head. It has no results if it fails on the sizes that it is fed."""

    digest: str
    results: Results | None


def served(view: gstore.View) -> list[str]:
    """Return the keys of the signatures for clients."""
    return sorted(key for key in view.signature_defs if not key.startswith("__"))


def feed(key: str, info: proto.TensorInfo) -> np.ndarray:
    """Return an input's values. They depend only on the key's last letter, which a rename keeps."""
    sizes = [BATCH if dim.size < 0 else dim.size for dim in info.tensor_shape.dim]
    shape = [BATCH, WIDTH] if info.tensor_shape.unknown_rank else sizes
    values = np.random.default_rng(ord(key[-1])).normal(size=shape).astype(np.float32)
    return values.astype(np.float64) if info.dtype == DType.DOUBLE else values


def feeds_of(view: gstore.View) -> dict[str, dict[str, np.ndarray]]:
    """Return the feeds for each served signature."""
    definitions = view.signature_defs
    return {name: {key: feed(key, info) for key, info in definitions[name].inputs.items()} for name in served(view)}


class CheckedOnce(gstore.View):
    """A view of a revision that keeps its findings. They leave out the rules, whose older violations may stay."""

    def __init__(self, view: gstore.View) -> None:
        super().__init__(state_of(view))
        self.check = cache(partial(view.check, gstore.Rules()))


def run(view: gstore.View, folder: Path) -> Results:
    """Return the results of a view that is exported in `folder`. Raise unless all loaders run every signature alike."""
    outputs = run_signatures(folder, feeds_of(view), SESSION_CONFIG)
    return {Output(signature, key): value for signature in outputs for key, value in outputs[signature].items()}


def assert_loads(folder: Path) -> None:
    """Raise unless all three loaders load an export."""
    run_signatures(folder, {})


@contextmanager
def exported(view: gstore.View) -> Iterator[Path]:
    """Give the folder of a view's export, for the length of a `with` block."""
    with tempfile.TemporaryDirectory() as scratch:
        view.export(Path(scratch, "model"))
        yield Path(scratch, "model")


def folder_digest(folder: Path) -> str:
    """Return a digest of the names and contents of a folder's files."""
    digest = hashlib.sha256()
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        digest.update(str(file.relative_to(folder)).encode() + file.read_bytes())
    return digest.hexdigest()


def export_digest(view: gstore.View) -> str:
    """Return a digest of a view's export."""
    with exported(view) as folder:
        return folder_digest(folder)


@cache
def results_of_file(folder: Path) -> Results:
    """Return the results of a model as TensorFlow saved it."""
    with gstore.open(":memory:") as store:
        return run(store.load("file", folder).view(), folder)


def commit_edit(graph: gstore.Graph, edit: Edit, check: bool) -> None:
    """Make an edit's calls in one mutation."""
    with graph.mutate(check=check) as m:
        body = m.function(edit.function) if edit.function else m
        for verb, *arguments in edit.calls:
            getattr(body, verb)(*arguments)


def short(argument: object) -> str:
    """Return an argument as text for the list of steps."""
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
        self.views: dict[tuple[gstore.Graph, int], gstore.View] = {}
        self.graphs = [store.load("g0", models.first)]
        self.look(self.graphs[0])

    def head_view(self, graph: gstore.Graph) -> gstore.View:
        """Return the view of a graph's head, which is checked at most once."""
        key = graph, graph.head
        if key not in self.views:
            self.views[key] = CheckedOnce(graph.view())
        return self.views[key]

    def look(self, graph: gstore.Graph, may_fail: bool = False) -> Results | None:
        """Note the head's export, and return its results. With `may_fail`, return None if it fails on the sizes fed."""
        view = self.head_view(graph)
        assert [str(fault) for fault in view.check() if fault.severity == "error"] == []
        with exported(view) as folder:
            digest = folder_digest(folder)
            try:
                if digest not in RESULTS:
                    RESULTS[digest] = run(view, folder)
            except tf.errors.InvalidArgumentError as error:
                if not (may_fail and DEPENDS_ON_SIZES.search(error.message)):
                    raise
                assert_loads(folder)
        self.seen[graph, graph.head] = Seen(digest, RESULTS.get(digest))
        return RESULTS.get(digest)

    def sound_revisions(self, graph: gstore.Graph) -> list[int]:
        """Return the revisions whose model runs."""
        return [number for number in range(1, graph.head + 1) if self.seen[graph, number].results is not None]

    def sound_changes(self, graph: gstore.Graph) -> list[int]:
        """Return the revisions that led from one running model to another."""
        sound = self.sound_revisions(graph)
        return [number for number in sound if number - 1 in sound]

    def relative(self, graph: gstore.Graph) -> gstore.Graph:
        """Return another graph of the sequence, if there is one."""
        return self.chance.choice([each for each in self.graphs if each != graph] or [graph])

    def prefer(self) -> str | None:
        """Return a side that wins conflicts, or None."""
        return self.chance.choice([None, "ours", "theirs"])

    def results_of(self, graph: gstore.Graph, revision: int) -> Callable[[Results], Results]:
        """Return a `keeps` that expects the results of a revision."""
        return lambda before: self.seen[graph, revision].results

    def mutate(self, graph: gstore.Graph) -> Step:
        """Return an edit that is made to fit the model."""
        return self.editing(graph, self.kinds, Edits)

    def mutate_carelessly(self, graph: gstore.Graph) -> Step:
        """Return an edit that is likely to be invalid."""
        return self.editing(graph, [careless_edit], CarelessEdits)

    def editing(self, graph: gstore.Graph, kinds: list[Kind], maker: type[Edits]) -> Step:
        """Return a step that commits an edit of one of these kinds, with the check on."""
        view = self.head_view(graph)
        if not served(view):  # an edit or a merge removed the last one
            return self.restore(graph)
        edit = random_edit(self.chance, kinds, partial(maker, self.chance, view, served(view)))
        text = "; ".join(f"{verb}({', '.join(map(short, arguments))})" for verb, *arguments in edit.calls)
        place = f" in {edit.function}" if edit.function else ""
        return Step(text + place, partial(commit_edit, graph, edit, check=True), edit.keeps, edit)

    def update(self, graph: gstore.Graph) -> Step:
        """Return an update to one of the two exports."""
        folder = self.chance.choice([self.models.first, self.models.second])
        update = partial(graph.update, folder, discard_edits=True)
        return Step(f"update(export {folder.name})", update, lambda _: results_of_file(folder))

    def revert(self, graph: gstore.Graph) -> Step:
        """Return a revert of one revision."""
        revision = self.chance.choice(self.sound_changes(graph) or [1])
        keeps = self.results_of(graph, revision - 1) if revision == graph.head else nothing
        return Step(f"revert({revision})", partial(graph.revert, revision), keeps)

    def restore(self, graph: gstore.Graph) -> Step:
        """Return a restore of one revision."""
        revision = self.chance.choice(self.sound_revisions(graph))
        return Step(f"restore({revision})", partial(graph.restore, revision), self.results_of(graph, revision))

    def fork(self, graph: gstore.Graph) -> Step:
        """Return a fork at one revision."""
        name = f"g{len(self.store)}"
        revision = self.chance.choice(self.sound_revisions(graph))

        def take() -> None:
            """Fork, and compare the fork's export with its origin's."""
            fork = graph.fork(name, revision)
            self.graphs = [*self.graphs, fork][-MOST_GRAPHS:]
            self.look(fork)
            assert self.seen[fork, 1].digest == self.seen[graph, revision].digest

        return Step(f"fork({name!r}, {revision})", take, everything)

    def merge(self, graph: gstore.Graph) -> Step:
        """Return a merge of another graph."""
        other, prefer = self.relative(graph), self.prefer()
        return Step(f"merge({other.name!r}, {prefer!r})", partial(graph.merge, other, prefer))

    def cherry_pick(self, graph: gstore.Graph) -> Step:
        """Return a cherry-pick of another graph's revision."""
        other, prefer = self.relative(graph), self.prefer()
        revision = self.chance.choice(self.sound_changes(other) or [1])
        text = f"cherry_pick({other.name!r}, {revision}, {prefer!r})"
        return Step(text, partial(graph.cherry_pick, other, revision, prefer))

    def rebase(self, graph: gstore.Graph) -> Step:
        """Return a rebase on another graph."""
        other = self.relative(graph)
        return Step(f"rebase({other.name!r})", partial(graph.rebase, other))

    def push(self, graph: gstore.Graph) -> Step:
        """Return a push to the second store."""

        def take() -> None:
            """Push, and compare the two logs."""
            graph.push(self.remote)
            assert self.remote[graph.name].log() == graph.log()

        return Step("push()", take, everything)

    def step(self) -> None:
        """Take one random step, and judge it."""
        graph = self.chance.choice(self.graphs)
        [make_up] = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        if len(self.graphs) == 1:
            make_up = self.chance.choice([make_up, Sequence.fork])
        self.judge(graph, make_up(self, graph))

    def judge(self, graph: gstore.Graph, step: Step) -> None:
        """Take a step, and assert that it is rightly refused or leaves a model that runs as it should."""
        head = graph.head
        before = self.head_view(graph)
        self.told.append(f"{graph.name}@{head}: {step.text}")
        self.counts["steps"] += 1
        try:
            step.take()
        except gstore.Error as error:
            self.told[-1] += f"  # refused: {error.kind}"
            assert not isinstance(error, gstore.StoreError), error
            assert graph.head == head
            self.judge_refusal(graph, step, error)
            return

        if graph.head == head:
            after = self.seen[graph, head].results
        else:
            if step.edit:
                whole_check_oracle(before, self.head_view(graph))
            after = self.look(graph, may_fail=not step.edit or step.edit.is_careless)
        if after is None:
            self.counts["loaded, but cannot take the sizes fed"] += 1
            self.go_back(graph, head)
            return
        self.counts["run alike"] += 1
        wanted = step.keeps(self.seen[graph, head].results)
        assert_same({output: after[output] for output in after if output in wanted}, wanted)

    def judge_refusal(self, graph: gstore.Graph, step: Step, error: gstore.Error) -> None:
        """Compare an edit that the check refused with whole checks of the same edit, which a fork commits unchecked."""
        if not step.edit or "check=False" not in str(error):
            self.counts["refused by the verb"] += 1
            return
        self.counts["refused by the check"] += 1
        fork = graph.fork("unchecked")
        commit_edit(fork, step.edit, check=False)
        whole_check_oracle(self.head_view(graph), CheckedOnce(fork.view()), error)
        self.store.drop(fork.name)

    def go_back(self, graph: gstore.Graph, revision: int) -> None:
        """Restore a revision, since later steps can be judged only on a model that runs."""
        self.told.append(f"{graph.name}@{graph.head}: set_rules(Rules()), and restore({revision})")
        commit(graph, ("set_rules", gstore.Rules()))
        self.seen[graph, graph.head] = Seen(export_digest(graph.view()), None)
        graph.restore(revision)
        self.look(graph)
        assert self.seen[graph, graph.head].digest == self.seen[graph, revision].digest

    def judge_the_past(self) -> None:
        """Assert that every revision exports as it did at first, and that both stores verify."""
        self.told.append("export every revision, and verify")
        for (graph, revision), seen in self.seen.items():
            assert export_digest(graph.view(revision)) == seen.digest, f"{graph.name}@{revision}"
        for name, pushed in self.remote.items():
            for revision in range(1, pushed.head + 1):
                assert export_digest(pushed.view(revision)) == self.seen[self.store[name], revision].digest
        self.store.verify()
        self.remote.verify()

    def play(self, steps: int) -> None:
        """Take and judge the steps. A failure raises an AssertionError that lists them."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gstore.GraphWarning)
            try:
                for _ in range(steps):
                    self.step()
                self.judge_the_past()
            except Exception as error:
                raise AssertionError("\n  ".join([f"{self.models.name} failed at the last of:", *self.told])) from error


WEIGHTS = {
    Sequence.mutate: 30,
    Sequence.mutate_carelessly: 90,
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
    """Play one sequence, and return its counts. The store of a seed that fails is left in the folder."""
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
    """Play the seeds that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in (("--seeds", 100), ("--seed", 0), ("--steps", 20)):
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a folder for the models, and the stores of the seeds that fail")
    args = parser.parse_args()
    gc.freeze()  # or each full collection would walk all of TensorFlow's modules
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.seed, args.seed + args.seeds):
            counts["seeds"] += 1
            counts += play_seed(args.keep or Path(scratch), seed, args.steps)
            print(f"After seed {seed}:", ", ".join(f"{count:,} {what}" for what, count in counts.items()), flush=True)
    print(
        f"Took {counts['steps']:,} steps (--seeds {args.seeds} --steps {args.steps}); {counts['failed']} seeds failed."
    )
    sys.exit(1 if counts["failed"] else 0)


if __name__ == "__main__":
    main()
