"""Mutations of many nodes, which convert and check once what many nodes have in common."""

import gc

import pytest
from graphs import commit, floats, graph_def, refused

import gstore
from gstore import DType

MANY = 2500


@pytest.fixture
def graph(memory):
    return memory.load("g", graph_def(*floats("x Placeholder")))


def add_chain(m, scope, count=MANY):
    source = "x"
    for number in range(count):
        source = m.add_node(f"{scope}/n{number}", "Relu", [source], attrs={"T": DType.FLOAT})


@pytest.mark.parametrize(
    ("odd_one", "kind"),
    [
        (("odd", "Relu", ["a/n7"], "", {"T": DType.INT32}), "type_mismatch"),
        (("odd", "Relu", ["a/n7:1"], "", {"T": DType.FLOAT}), "bad_output_index"),
        (("odd", "Relu", ["a/n7", "x"], "", {"T": DType.FLOAT}), "wrong_input_count"),
        (("odd", "Relu", ["a/n7"], "nowhere", {"T": DType.FLOAT}), "bad_device"),
        (("odd one", "Relu", ["a/n7"], "", {"T": DType.FLOAT}), "bad_name"),
    ],
)
def test_one_wrong_node_is_found_among_many_sound_ones_and_after_them(graph, odd_one, kind):
    with refused(kind, "odd"), graph.mutate() as m:
        add_chain(m, "a", 20)
        m.add_node(*odd_one)
        add_chain(m, "b", 20)
    with graph.mutate() as m:
        add_chain(m, "a", 20)
    with refused(kind, "odd"):
        commit(graph, ("add_node", *odd_one))


def test_a_node_like_a_sound_one_is_refused_if_it_reads_another_type(graph):
    commit(graph, ("add_node", "ints", "Placeholder", [], "", {"dtype": DType.INT32}))
    commit(graph, ("add_node", "sound", "Relu", ["x"], "", {"T": DType.FLOAT}))
    with refused("type_mismatch"):
        commit(graph, ("add_node", "wrong", "Relu", ["ints"], "", {"T": DType.FLOAT}))


def test_values_that_python_takes_for_equal_are_stored_as_they_were_given(graph):
    values = [1, True, 1.0, DType.FLOAT, 0.0, -0.0]
    commit(graph, *(("add_node", f"n{at}", "NoOp", [], "", {"_v": value}) for at, value in enumerate(values)))
    assert [repr(graph.view()[f"n{at}"].attrs["_v"]) for at in range(len(values))] == list(map(repr, values))


def test_the_garbage_collector_is_left_as_it_was(graph):
    usual = gc.get_threshold()
    with graph.mutate() as m:
        add_chain(m, "kept")
        assert gc.isenabled() and gc.get_threshold() != usual
    assert gc.get_threshold() == usual
    with pytest.raises(ZeroDivisionError), graph.mutate() as m:
        add_chain(m, "lost")
        raise ZeroDivisionError
    assert gc.get_threshold() == usual


def test_a_snapshot_is_patched_to_the_same_nodes_as_the_rows_hold(tmp_path, monkeypatch):
    monkeypatch.setenv("GSTORE_TEST_SNAPSHOT_NODES", "1")
    specs = [f"é{number} Neg {f'é{number - 1}' if number else 'x'}" for number in range(MANY)]
    edits = [("rename", "é700", "middle"), ("bypass", "é5"), ("build", "last", "Abs", "é9"), ("remove", f"é{MANY - 1}")]
    with gstore.open(tmp_path / "s.db") as store:
        graph = store.load("g", graph_def(*floats("x Placeholder", *specs)))
        commit(graph, *edits, check=False)
        expected = {name: graph.view()[name].inputs for name in ("middle", "é701", "é6", "last")}
    with gstore.open(tmp_path / "s.db") as store:
        exported = {node.name: tuple(node.input) for node in store["g"].view().to_graph_def().node}
    assert len(exported) == MANY and expected.items() <= exported.items()
