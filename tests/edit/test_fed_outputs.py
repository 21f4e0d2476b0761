"""A signature never fetches a tensor that it feeds, which the C++ session of TensorFlow Serving refuses."""

import numpy as np
import pytest
from cpp_loader import CppError
from graphs import commit, floats, graph_def
from loaders import DEFAULT, assert_same, needs_tensorflow, run_folder, run_graph

from gstore import proto

pytestmark = needs_tensorflow

X = np.float32([[1, -2, 3]])
HIDDEN = np.maximum(X, 0)
BOTH = {"hidden": HIDDEN, "y": -HIDDEN}
ECHO = graph_def(*floats("given Placeholder"))
EDITS = {
    "extract": ([("extract", ["y"], ["h"])], "h", {"hidden": X, "y": -X}),
    "rewire": ([("rewire", "h", "x")], "x", {"hidden": X, "y": -X}),
    "rewrite": ([("rewrite", "Relu(a)", "a")], "x", {"hidden": X, "y": -X}),
    "add_output": ([("add_output", "echo", "x")], "x", BOTH | {"echo": X}),
    "add_signature": (
        [("remove_signature", DEFAULT), ("add_signature", DEFAULT, {"x": "x"}, {"a": "x", "b": "x:0"})],
        "x",
        {"a": X, "b": X},
    ),
    "splice": ([("splice", ECHO, "p", {"p/given": "x"}, None, {"echo": "p/given"})], "x", BOTH | {"echo": X}),
    "prune": ([("rewire", "h", "x"), ("prune", []), ("fold_constants",)], "x", {"hidden": X, "y": -X}),
}


@pytest.fixture
def graph(memory):
    graph = memory.load("g", graph_def(*floats("x Placeholder", "h Relu x", "y Neg h")))
    commit(
        graph,
        ("add_signature", DEFAULT, {"x": "x"}, {"hidden": "h", "y": "y"}),
        ("add_signature", "k", {"x": "x"}, {"y": "y"}),
    )
    return graph


@pytest.mark.parametrize(("edits", "key", "wanted"), EDITS.values(), ids=EDITS)
def test_an_output_that_becomes_an_input_is_still_served(graph, edits, key, wanted):
    commit(graph, *edits)
    assert_same(run_graph(graph, {key: X}), wanted)


def test_check_reports_a_model_that_came_that_way(graph, memory, tmp_path):
    graph.view().export(tmp_path / "model")
    file = tmp_path / "model/saved_model.pb"
    message = proto.SavedModel.FromString(file.read_bytes())
    message.meta_graphs[0].signature_def[DEFAULT].outputs["hidden"].name = "x:0"
    file.write_bytes(message.SerializeToString())
    with pytest.raises(CppError, match="both fed and fetched"):
        run_folder(file.parent, {"x": X})
    [fault] = memory.load("bad", file.parent).view().check()
    assert (fault.kind, fault.severity, fault.nodes) == ("fed_and_fetched", "error", ("x",))
