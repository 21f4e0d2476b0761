"""Edits that release 1.0 logged still replay to the graph that they made then.

formats/0001-edits.jsonl holds what that release logged and exported for the examples in released.py. It never changes.
"""

import hashlib
import inspect
import json

import pytest
from released import EXAMPLES, FIXTURES, exported_bytes, open_released_store, scratch_fork

import gstore

LOGGED = [json.loads(line) for line in (FIXTURES / "0001-edits.jsonl").read_text().splitlines()]
EACH_LOGGED = pytest.mark.parametrize("logged", LOGGED, ids=lambda logged: logged["example"])
STEPS_OF_HISTORY = {"load", "update", "fork", "revert", "restore"}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with open_released_store(tmp_path_factory.mktemp("released")) as store:
        yield store


def replayed(graph, revision, edits, check):
    """Run the edits on a fork of a revision, and return its view."""
    fork = scratch_fork(graph, revision)
    with fork.mutate(check=check) as m:
        m.run(gstore.read_edits(json.dumps(edits).encode()))
    return fork.view()


@pytest.mark.parametrize(("name", "count"), [("net", 34), ("functions", 2), ("repaired", 1), ("saved", 1)])
def test_the_log_of_a_released_store_replays(released, name, count):
    graph = released[name]
    entries = [entry for entry in graph.log() if entry.edits[0]["do"] not in STEPS_OF_HISTORY]
    assert len(entries) == count
    for entry in entries:
        result = replayed(graph, entry.number - 1, entry.edits, check=False)
        assert exported_bytes(result) == exported_bytes(graph.view(entry.number)), entry.edits


@EACH_LOGGED
def test_each_edit_as_it_was_logged_gives_the_released_export(released, logged):
    edits, check = logged["edits"], EXAMPLES[logged["example"]].is_valid
    if logged["example"] == "extracting":  # which now infers the shape at a cut, where release 1.0 left it unknown
        assert replayed(released[logged["graph"]], 1, edits, check)["hidden/Relu"].attrs["shape"].dims == (None, 32)
        edits = [*edits, {"do": "set_shape", "node": "hidden/Relu", "shape": None}]
    result = replayed(released[logged["graph"]], 1, edits, check)
    assert hashlib.sha256(exported_bytes(result)).hexdigest() == logged["sha256"]


@EACH_LOGGED
def test_the_methods_make_the_graph_that_their_released_log_makes(released, logged):
    example = EXAMPLES[logged["example"]]
    made = example.commit(released)
    result = replayed(released[logged["graph"]], 1, logged["edits"], example.is_valid)
    assert exported_bytes(made.view()) == exported_bytes(result), str(made.diff(result))


def test_the_forms_that_only_people_write_still_run(released):
    script = [
        {"do": "remove_node", "node": "probabilities"},
        {"do": "reset"},
        {"do": "add_node", "name": "a", "op": "Custom", "inputs": ["features"], "device": "/cpu:0", "attrs": {"k": 1}},
        {"do": "add_node", "name": "b", "op": "Custom", "inputs": [0]},
        {"do": "build", "name": "c", "op": "Neg", "inputs": [{"forward": "d", "dtype": "float"}]},
        {"do": "build", "name": "d", "op": "Neg", "inputs": ["features"]},
        {"do": "set_attr", "node": 1, "key": "k", "value": ["x", "y"]},
        {"do": "rename", "old": 0, "new": "first"},
        {"do": "remove", "nodes": [2]},
    ]
    view = replayed(released["net"], 1, script, check=False)
    assert list(view)[-4:] == ["probabilities", "first", "b", "d"]
    assert (view["first"].inputs, view["first"].device, view["first"].attrs["k"]) == (("features",), "/cpu:0", 1)
    assert (view["b"].inputs, view["b"].attrs["k"]) == (("first",), [b"x", b"y"])


def test_every_method_of_a_mutation_is_a_verb_of_scripts_and_has_an_example(released):
    methods = {name for name, _ in inspect.getmembers(gstore.Mutation, inspect.isfunction) if name[0] != "_"}
    edits = [edit for example in EXAMPLES.values() for edit in example.commit(released).revision().edits]
    never_logged = {"function", "run", "reset", "update_shapes"}
    assert methods - never_logged - {edit["do"] for edit in edits} == set(), "add an example to support/released.py"
    assert gstore.read_edits(json.dumps(edits).encode()) == edits, "add the verb to gstore/edit/all_verbs.py"
