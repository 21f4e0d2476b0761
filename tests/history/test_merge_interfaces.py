"""Changes to a model's interface that touch different rows, and still do not go together."""

import numpy as np
import pytest
from graphs import commit, refused
from loaders import run_graph

import gstore
from gstore import proto

ROWS = np.float32([[1, -2, 3]])


@pytest.fixture(scope="module")
def version_2(tmp_path_factory):
    models = pytest.importorskip("sequence_models")
    return models.save_version_2(tmp_path_factory.mktemp("model"), models.plain_head, export=1)


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    models = pytest.importorskip("sequence_models")
    return models.save_version_1(tmp_path_factory.mktemp("model"), models.plain_head, export=1)


def test_a_call_does_not_come_back_to_a_function_whose_arguments_have_moved(memory, version_2):
    graph = memory.load("g", version_2)
    commit(graph, ("inline",))
    commit(graph, ("rename_input", "b", "Zed"))  # which sorts before "a"
    with refused("conflict", "arguments"):
        graph.revert(2)


@pytest.mark.parametrize("prefer", ["ours", "theirs"])
@pytest.mark.parametrize("their_edit", [("rename_signature", "other", "q"), ("remove_signature", "other")])
def test_a_signature_that_diverged_comes_from_the_preferred_side(memory, version_2, their_edit, prefer):
    ours = memory.load("ours", version_2)
    theirs = ours.fork("theirs")
    commit(ours, ("rename_input", "a", "x", "other"), ("rename_signature", "other", "p"))
    commit(theirs, their_edit)
    wanted = set(memory[prefer].view().signature_defs)
    with refused("conflict", "renamed or removed the signature 'other'"):
        ours.merge(theirs)
    ours.merge(theirs, prefer=prefer)
    assert set(ours.view().signature_defs) == wanted
    for key in wanted - {"__saved_model_init_op"}:
        feeds = dict.fromkeys(ours.view().signature_defs[key].inputs, ROWS)
        assert "scores" in run_graph(ours, feeds, key)


def test_variables_do_not_come_back_without_their_checkpoint(memory, version_1):
    ours = memory.load("ours", version_1)
    theirs = ours.fork("theirs")
    commit(ours, ("freeze", "other"))
    commit(theirs, ("rename_output", "hidden", "h", "other"))
    with refused("conflict", "no checkpoint"):
        ours.merge(theirs, prefer="theirs")


def test_a_result_that_no_node_gives_is_a_finding(memory):
    graph = proto.GraphDef()
    graph.library.function.add(signature={"name": "f", "output_arg": [{"name": "y", "type": gstore.DType.FLOAT}]})
    [found] = memory.load("g", graph).view().check()
    assert (found.kind, found.function) == ("missing_fanin", "f") and "'y'" in found.message
