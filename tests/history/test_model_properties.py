"""Laws that hold over random histories of models with functions and signatures. Exports are the judge."""

import itertools
from collections import Counter
from contextlib import suppress

import pytest
from meaning import results_of
from random_models import History
from released import exported_bytes, scratch_fork

import gstore

pytestmark = pytest.mark.slow  # the histories take seconds to make

SEEDS = range(6)
LENGTH = 70
STEPS_OF_HISTORY = {"revert", "restore", "update", "fork"}
KEEP_THE_MEANING = {"rename", "rename_scope", "remove", "prune", "sort", "replace_device"}


@pytest.fixture(scope="module")
def histories():
    """By seed. The mutations of an even seed are checked, and those of an odd one may break the graph."""
    stores = [gstore.open(":memory:") for _ in SEEDS]
    yield {seed: History(store, seed, LENGTH, check=seed % 2 == 0) for seed, store in zip(SEEDS, stores, strict=True)}
    for store in stores:
        store.close()


@pytest.fixture(params=SEEDS)
def history(request, histories):
    return histories[request.param]


def commits(history):
    return [step for step in history.steps if step.verb != "fork" and step.after != step.before]


def mutations(history):
    return [step for step in commits(history) if step.verb not in STEPS_OF_HISTORY]


def findings(step, revision):
    return step.graph.view(revision).check()


def test_the_histories_commit_every_rewrite_in_both_kinds_of_body(histories):
    steps = [step for history in histories.values() for step in history.steps if step.after != step.before]
    rewrites = KEEP_THE_MEANING | {"rewire", "bypass", "extract"}
    assert {step.verb for step in steps if not step.function} >= rewrites | STEPS_OF_HISTORY
    assert {step.verb for step in steps if step.function} >= rewrites


def test_no_later_operation_changes_what_a_revision_exports(history):
    for (graph, revision), exported in history.exports.items():
        assert exported_bytes(graph.view(revision)) == exported
    history.store.verify()


def test_every_engine_gives_the_same_history(store, histories):
    history = History(store, seed=1, length=LENGTH, check=False)
    exports = [exported_bytes(graph.view(revision)) for graph, revision in history.exports]
    assert exports == list(histories[1].exports.values())
    store.verify()


def test_restore_update_and_fork_give_the_bytes_of_their_revision(history):
    for previous, step in itertools.pairwise(history.steps):
        if step.verb in ("restore", "update", "fork"):
            _, revision = step.call
            assert history.export(step.graph, step.after) == history.export(previous.graph, revision), step


def test_a_mutation_makes_a_revision_only_if_the_export_changes(history):
    for step in mutations(history):
        assert history.export(step.graph, step.after) != history.export(step.graph, step.before), step


def test_a_diff_is_false_exactly_when_the_exports_are_equal(history):
    """Each revision is compared with the one before it, with a distant one, and with every one that is equal."""
    revisions = list(history.exports)
    for old, new in itertools.combinations(range(len(revisions)), 2):
        (old_graph, old_number), (new_graph, new_number) = revisions[old], revisions[new]
        are_equal = history.export(old_graph, old_number) == history.export(new_graph, new_number)
        if are_equal or new - old in (1, 7):
            diff = new_graph.diff(old_graph.view(old_number), new_number)
            assert bool(diff) != are_equal, (revisions[old], revisions[new])


def test_a_revert_of_the_head_gives_the_earlier_bytes(history):
    """Each commit is made again on a fork, where it is the head."""
    for step in commits(history):
        fork = scratch_fork(step.graph, step.before)
        if step.verb in STEPS_OF_HISTORY:
            head = fork.update(history.export(step.graph, step.after), format="metagraph", discard_edits=True)
        else:
            with fork.mutate(check=history.check) as m:
                body = m.function(step.function) if step.function else m
                getattr(body, step.verb)(*step.call[1:])
            head = m.revision
        if head:
            fork.revert(head, check=False)
        assert exported_bytes(fork.view()) == history.export(step.graph, step.before), step


def test_logged_edits_replay_to_the_same_bytes(history):
    for step in mutations(history):
        fork = scratch_fork(step.graph, step.before)
        with fork.mutate(check=history.check) as m:
            m.run(step.graph.revision(step.after).edits)
        assert exported_bytes(fork.view()) == history.export(step.graph, step.after), step


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_checked_mutation_keeps_a_sound_graph_sound(histories, seed):
    for step in mutations(histories[seed]):
        if not findings(step, step.before):
            assert findings(step, step.after) == [], step


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_a_checked_mutation_adds_no_error_to_a_broken_graph(histories, seed):
    def errors(view):
        return Counter((fault.kind, fault.function) for fault in view.check() if fault.severity == "error")

    for step in mutations(histories[seed]):
        fork = scratch_fork(step.graph, step.before)
        with suppress(gstore.MutationError), fork.mutate(check=True) as m:
            m.run(step.graph.revision(step.after).edits)
        assert not errors(fork.view()) - errors(fork.view(1)), step


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_revert_between_sound_revisions_adds_no_finding(histories, seed):
    """The revert of a repair may bring back what was repaired, so only reverts towards a sound revision count."""
    for step in commits(histories[seed]):
        if step.verb == "revert":
            _, revision = step.call
            if not findings(step, step.before) and not findings(step, revision - 1):
                assert findings(step, step.after) == [], step


def test_a_rewrite_that_only_tidies_keeps_what_the_signature_computes(history):
    for step in mutations(history):
        if step.verb in KEEP_THE_MEANING and not findings(step, step.before):
            before, after = (results_of(history.export(step.graph, each)) for each in (step.before, step.after))
            assert after == before, step
