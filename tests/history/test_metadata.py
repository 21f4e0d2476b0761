"""Metadata on revisions, given at the commit or later."""

import math

import numpy as np
import pytest
from graphs import commit, graph_def, refused

import gstore

VALUES = {"accuracy": 0.1 + 0.2, "steps": 2**62, "best": True, "data": "märz'; --", "version": "1", "empty": ""}


def test_metadata_keeps_its_types_and_changes_no_digest(store):
    graph = store.load("g", graph_def("a NoOp"), metadata=VALUES)
    commit(graph, ("set_device", "a", "/cpu:0"), metadata={"loss": np.float32(0.5), "epoch": np.int64(3)})
    graph.update(graph_def("b NoOp"), discard_edits=True, metadata={"loss": -math.inf})
    digests = store.verify()
    graph.annotate({"best": False, "data": None, "absent": None}, 1)
    assert store.verify() == digests
    first = {key: value for key, value in VALUES.items() if key != "data"} | {"best": False}
    assert [entry.metadata for entry in graph.log()] == [{"loss": -math.inf}, {"loss": 0.5, "epoch": 3}, first]
    assert {key: type(value) for key, value in graph.revision(1).metadata.items()} == {
        key: type(value) for key, value in first.items()
    }
    assert graph.blame("a", 2)["device"].revision.metadata["epoch"] == 3


def test_the_best_night_is_one_query(store):
    graph = store.load("g", graph_def("a NoOp"), metadata={"accuracy": 9})
    for number, accuracy in enumerate([10.5, 1e-3, math.nan, "unknown"]):
        commit(graph, ("set_device", "a", f"/cpu:{number}"), metadata={"accuracy": accuracy})
    best = "SELECT revision, number FROM v_metadata WHERE key = 'accuracy' AND number IS NOT NULL ORDER BY number DESC"
    assert store.sql(best) == [(2, 10.5), (1, 9), (3, 0.001)]


def test_the_store_keeps_who_set_each_value_and_what_it_replaced(store):
    graph = store.load("g", graph_def("a"), metadata={"accuracy": 0.5}, author="ada")
    graph.annotate({"accuracy": 0.75}, author="bob")
    graph.annotate({"accuracy": 0.75}, author="eve")
    assert store.sql("SELECT graph, revision, value, author FROM v_metadata") == [("g", 1, "0.75", "bob")]
    assert store.sql("SELECT value, author FROM v_notes ORDER BY value") == [("0.5", "ada"), ("0.75", "bob")]
    store.drop("g")
    assert store.sql("SELECT * FROM notes") == [] and store.verify() == {}


def test_metadata_goes_to_the_head_if_nothing_changes_and_nowhere_if_nothing_is_committed(store):
    graph = store.load("g", graph_def("a NoOp"))
    assert graph.update(graph_def("a NoOp"), metadata={"run": 2}) is None
    commit(graph, ("set_device", "a", "/cpu:0"), metadata={"run": 3}, dry_run=True)
    graph.preview.update(graph_def("b NoOp"), metadata={"run": 4})
    with pytest.raises(gstore.MutationError):
        commit(graph, ("set_op", "a", "Nope"), metadata={"run": 5})
    assert [entry.metadata for entry in graph.log()] == [{"run": 2}]


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ([("a", 1)], "mapping"),
        ({"": 1}, "is empty"),
        ({1: 1}, "not text"),
        ({"a": [1]}, "is list"),
        ({"a": np.ones(2)}, "is ndarray"),
        ({"a": 2**63}, "64 bits"),
        ({"a": "\0"}, "NUL"),
        ({"a": "x" * 70_000}, "limit"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_anything_is(memory, metadata, words):
    with refused("bad_metadata", words):
        memory.load("g", graph_def("a"), metadata=metadata)
    assert not list(memory)


def test_a_push_brings_metadata_and_the_later_value_counts(store, memory):
    graph = store.load("g", graph_def("a"), metadata={"accuracy": 0.5, "data": "march"})
    graph.push(memory)
    graph.annotate({"accuracy": 0.6, "data": None})
    memory["g"].annotate({"accuracy": 0.7, "approved": True})
    assert graph.push(memory) is None
    store.pull(memory, "g")
    assert graph.revision().metadata == memory["g"].revision().metadata == {"accuracy": 0.7, "approved": True}
    assert store.verify() == memory.verify()


def test_altered_metadata_is_not_pushed(store, raw, memory):
    graph = store.load("g", graph_def("a"), metadata={"accuracy": 0.5})
    raw.execute("UPDATE notes SET value = '0.9'")
    with refused("altered", "metadata"):
        graph.push(memory)
