"""A control input of a Merge that `prune` would lose."""

from graphs import FLOAT, commit, floats, graph_def, inputs, node, refused


def test_prune_is_refused_until_the_node_that_carries_the_wait_is_kept(memory):
    merge = node("merge Merge a same", T=FLOAT, N={"i": 2})
    graph = memory.load("g", graph_def(*floats("a Placeholder", "b Placeholder", "same StopGradient b ^a"), merge))
    with refused("lost_wait", "keep 'same'"):
        commit(graph, ("prune", ["merge"]))
    assert commit(graph, ("prune", ["merge", "same"])).warnings == []
    assert inputs(graph.view())["same"] == "b ^a"
