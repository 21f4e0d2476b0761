"""A Revision is taken only by a graph that has it."""

import pytest
from graphs import commit, floats, graph_def, refused

USES = {
    "view": lambda graph, other, entry: graph.view(entry),
    "revision": lambda graph, other, entry: graph.revision(entry),
    "blame": lambda graph, other, entry: graph.blame("a", entry),
    "diff from": lambda graph, other, entry: graph.diff(entry),
    "diff to": lambda graph, other, entry: graph.diff(1, entry),
    "tag": lambda graph, other, entry: graph.tag("v1", entry),
    "fork": lambda graph, other, entry: graph.fork("third", entry),
    "base": lambda graph, other, entry: commit(graph, base=entry),
    "revert": lambda graph, other, entry: graph.revert(entry),
    "preview": lambda graph, other, entry: graph.preview.revert(entry),
    "restore": lambda graph, other, entry: graph.restore(entry),
    "skip": lambda graph, other, entry: graph.rebase(other, skip=[entry]),
    "cherry_pick": lambda graph, other, entry: other.cherry_pick(graph, entry),
}


@pytest.mark.parametrize("use", USES)
def test_a_revision_of_a_fork_is_refused_and_one_of_a_copy_is_taken(memory, use):
    graph = memory.load("g", graph_def(*floats("x Placeholder", "a Relu x", "b Relu a")))
    fork = graph.fork("fork")
    commit(graph, ("set_op", "a", "Elu"))
    commit(fork, ("set_op", "b", "Tanh"), message="A mistake")
    graph.push(memory, "copy")
    with refused("no_revision", "A mistake", "'g'"):
        USES[use](graph, fork, fork.revision(2))
    assert (graph.head, fork.head, graph.tags) == (2, 2, {})
    USES[use](graph, fork, memory["copy"].revision(2))


def test_a_copy_that_has_diverged_shares_only_its_earlier_revisions(store, memory):
    graph = memory.load("g", graph_def(*floats("x Placeholder", "a Relu x")))
    store.pull(memory, "g")
    commit(graph, ("set_op", "a", "Elu"))
    with refused("no_revision"):
        store["g"].view(graph.revision())
    commit(store["g"], ("set_op", "a", "Tanh"))
    with refused("no_revision"):
        store["g"].view(graph.revision())
    assert store["g"].view(graph.revision(1))["a"].op == "Relu"
