"""Laws that hold after any sequence of edits that TensorFlow's bare rules allow. Each run is seeded."""

import random
from contextlib import suppress
from functools import partial

import pytest
from dict_model import NAMES, applied, random_edits, random_graph, state_of
from graphs import refused

import gstore

SEEDS = pytest.mark.parametrize("seed", range(3))


def assert_fanouts_mirror_fanins(view):
    nodes = [view[name] for name in view]
    read = sorted((f.node, f.port, n.name, i) for n in nodes for i, f in enumerate(n.regular_fanins))
    assert sorted((n.name, *f) for n in nodes for f in n.regular_fanouts) == read
    waited = sorted((source, n.name) for n in nodes for source in n.controlling_fanins)
    assert sorted((n.name, consumer) for n in nodes for consumer in n.controlled_fanouts) == waited


@SEEDS
@pytest.mark.sampled
def test_mutations_agree_with_a_plain_dict_at_every_revision(store, seed):
    chance = random.Random(seed)
    for number in range(4):
        graph = store.load(f"g{number}", random_graph(chance))
        states = {1: state_of(graph.view())}
        for _ in range(20):
            state, overwrite = states[graph.head], chance.random() < 0.5
            with graph.mutate(overwrite=overwrite, check=False) as m:
                for _ in range(chance.randint(1, 3)):
                    edits = random_edits(chance, list(state))
                    m.run(edits)
                    if isinstance(outcome := applied(state, edits, overwrite), str):
                        with refused(outcome):
                            m.apply()
                    else:
                        m.apply()
                        state = outcome
                    assert list(state_of(m.view).items()) == list(state.items())
                assert len(m.view) == len(state)
                assert_fanouts_mirror_fanins(m.view)
            states[graph.head] = state
        for revision, state in states.items():
            assert list(state_of(graph.view(revision)).items()) == list(state.items())
            assert_fanouts_mirror_fanins(graph.view(revision))
    store.verify()


def random_step(chance, graph, then=lambda view: None):
    names = list(graph.view())
    with suppress(gstore.MutationError, gstore.ConflictError, gstore.NotFoundError, ZeroDivisionError):
        if chance.random() < 0.15:
            undo = partial(graph.revert, check=False) if chance.random() < 0.7 else graph.restore
            undo(chance.randint(1, graph.head))
            return
        with graph.mutate(overwrite=True, check=False) as m:
            kind, node = chance.randrange(8), chance.choice(names or ["a"])
            if kind == 0:
                m.sort(ignore_cycles=True)
            elif kind == 1:
                m.rename(node, chance.choice(NAMES))
            elif kind == 2:
                m.set_op(node, "Enter")
                m.set_attr(node, "frame_name", chance.choice("fg"))
            else:
                m.run(random_edits(chance, names))
            m.apply()
            then(m.view)
            if chance.random() < 0.2:
                raise ZeroDivisionError


def answers(view):
    found = [
        list(view),
        view.topological_order(ignore_cycles=True),
        view.to_graph_def().SerializeToString(deterministic=True),
    ]
    for question in (view.topological_order, lambda: dict(view.frames())):
        try:
            found.append(question())
        except gstore.Error as error:
            found.append(error.faults)
    return found


@SEEDS
@pytest.mark.sampled
def test_cached_answers_equal_those_of_a_store_with_no_cache(store, target, seed):
    chance = random.Random(seed)
    with gstore.open(target, cache_bytes=0) as fresh:
        for _ in range(3):
            graph = store.load("g", random_graph(chance))
            for _ in range(30):
                random_step(chance, graph, then=answers)
                revision = chance.choice([graph.head, graph.head, chance.randint(1, graph.head)])
                assert answers(graph.view(revision)) == answers(fresh["g"].view(revision))
            fresh.drop("g")


@pytest.fixture(params=range(3))
def history(request, store):
    chance = random.Random(request.param)
    graph = store.load("g", random_graph(chance))
    while graph.head < 14:
        random_step(chance, graph)
    return graph, {revision: graph.view(revision).to_graph_def() for revision in range(1, graph.head + 1)}


def test_restore_and_update_give_back_what_a_revision_exported(store, history):
    graph, exports = history
    for revision, exported in exports.items():
        graph.restore(revision)
        assert graph.view().to_graph_def() == exported
        other = exports[revision * 5 % len(exports) + 1]
        assert (graph.update(other, discard_edits=True) is None) == (other == exported)
        assert graph.view().to_graph_def() == other
        assert graph.update(other) is None
    store.verify()


def test_a_revert_of_the_head_equals_its_parent(history):
    graph, exports = history
    for revision in exports:
        parent = graph.view().to_graph_def()
        if head := graph.restore(revision):
            graph.revert(head, check=False)
            assert graph.view().to_graph_def() == parent
        graph.restore(revision)


@pytest.mark.sampled
def test_a_diff_is_empty_exactly_when_the_exports_are_equal(store, history):
    graph, exports = history
    for old, exported in exports.items():
        copy = store.load(f"copy{old}", exported)
        for new in exports:
            assert bool(graph.diff(old, new)) == bool(graph.diff(copy, new)) == (exported != exports[new])


@SEEDS
@pytest.mark.sampled
def test_a_logged_revision_replays_on_a_copy_of_its_parent(memory, seed):
    chance = random.Random(seed)
    graph = memory.load("g", random_graph(chance))
    for _ in range(150):
        random_step(chance, graph)
    for entry in graph.log()[:-1]:
        if entry.edits[0]["do"] not in ("revert", "restore"):
            copy = graph.fork(f"copy{entry.number}", entry.number - 1)
            with copy.mutate(overwrite=True, check=False) as m:
                m.run(entry.edits)
            assert copy.view().to_graph_def() == graph.view(entry.number).to_graph_def()
