"""`extract` removes nodes as a mask. That must come to the same as removing them one by one."""

import random

import pytest
from graphs import commit, floats, graph_def, located

import gstore

SIZE = 120


def random_graph(chance):
    nodes = floats("n0 Placeholder")
    for at in range(1, SIZE):
        inputs = [f"n{chance.randrange(at)}", *(f"^n{chance.randrange(at)}" for _ in range(at % 4 == 0))]
        spec = f"n{at} Neg {' '.join(inputs)}"
        nodes += [located(spec, inputs[0])] if at % 9 == 0 else floats(spec)
    return graph_def(*nodes)


def remove_one_by_one(m, outputs):
    needed = {*outputs, *(name for output in outputs for name in m.view.ancestors(output))}
    for name in set(m.view) - needed:
        m.remove_node(name)
    m.apply()


def edit_around(graph, remove, seed):
    """Edits before and after two removals. Returns what the mutation saw after each step."""
    chance = random.Random(seed)
    names = list(graph.view())
    outputs = chance.sample(names, chance.choice([2, 60]))
    seen = []

    def look(view):
        seen.append((len(view), view.to_graph_def(), [name in view for name in names], len(view.find(op="Neg"))))
        seen.append([sorted(view[name].regular_fanouts) for name in view])

    with graph.mutate() as m:
        for name in chance.sample(names[1:], 5):
            m.set_device(name, "/cpu:0")
        m.add_node(*floats(f"new Neg {chance.choice(names)}"))
        m.apply()
        for kept in (outputs, outputs[1:]):
            remove(m, kept)
            look(m.view)
        if seed % 2:
            m.add_node(*floats(f"{min(set(names) - set(m.view))} Neg n0"))
            m.apply()
        look(m.view)
    return seen


@pytest.mark.parametrize("seed", range(6))
def test_extract_agrees_with_removing_each_node(store, seed):
    original = random_graph(random.Random(seed))
    masked, plain = store.load("masked", original), store.load("plain", original)
    assert edit_around(masked, gstore.Mutation.extract, seed) == edit_around(plain, remove_one_by_one, seed)
    assert masked.view().to_graph_def() == plain.view().to_graph_def() != original
    assert masked.diff(1).nodes == plain.diff(1).nodes
    assert store.verify()
    masked.revert(2)
    assert masked.view().to_graph_def() == masked.view(1).to_graph_def() == original


def test_a_rewrite_that_fails_puts_the_nodes_back(store):
    original = random_graph(random.Random(0))
    graph = store.load("g", original)
    with graph.mutate() as m:

        def extract_and_fail(inner, match):
            inner.extract(["n1"])
            raise KeyError("stop")

        with pytest.raises(KeyError):
            m.rewrite("Neg(x)", extract_and_fail)
        assert m.view.to_graph_def() == original
    assert m.revision is None


def test_a_removed_node_cannot_be_read_again(store):
    graph = store.load("g", graph_def(*floats("x Placeholder", "a Neg x", "b Neg x")))
    with pytest.raises(gstore.MutationError, match="would read 'b', and there is no such node"):
        commit(graph, ("extract", ["a"]), ("set_fanin", "a", 0, "b"))
