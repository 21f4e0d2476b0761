"""A call, a branch or a loop must have the types of the functions that it runs."""

import pytest
from calls import RELU, call, function, model
from graphs import commit, node, refused

PAIR = function("pair", "a Placeholder", "b Placeholder", y="a")
FLOAT = {"list": {"type": [1]}}


def runs(name):
    return {"func": {"name": name}}


@pytest.mark.parametrize(
    ("caller", "key"),
    [
        (call("c x", "relu_7"), "f"),
        (
            node(
                "c If x x",
                Tcond={"type": 1},
                Tin=FLOAT,
                Tout=FLOAT,
                then_branch=runs("relu_7"),
                else_branch=runs("relu_7"),
            ),
            "else_branch",
        ),
        (node("c While x", T=FLOAT, cond=runs("relu_7"), body=runs("relu_7")), "cond"),
    ],
)
def test_a_function_with_other_arguments_is_refused(memory, caller, key):
    graph = memory.load("g", model([caller], RELU, PAIR))
    assert graph.view().check() == []
    with refused("type_mismatch", "is [float], but 'pair' takes [float, float]"):
        commit(graph, ("set_attr", "c", key, "pair"))


def test_a_call_that_expects_other_results_is_an_error(memory):
    [finding] = memory.load("g", model([call("c x", "relu_7", results=2)], RELU)).view().check()
    assert finding.message == "StatefulPartitionedCall 'c': its Tout is [float, float], but 'relu_7' returns [float]"
