"""Blame of a node with a long history stops at a blame cache entry, and gives what the whole history gives."""

import random

import pytest
from graphs import commit, graph_def

import gstore

EDITS = 230


@pytest.fixture
def expected(store):
    """For each revision of the graph `g`, the revision that last set each field of its node `hot`."""
    graph = store.load("g", graph_def("hot Foo", "other"))
    chance = random.Random(0)
    set_in = {"name": 1, "op": 1, "device": 1}
    by_revision = {1: dict(set_in)}
    for step in range(EDITS):
        key = chance.choice(["_often"] * 40 + ["_rarely", "device"])
        if key == "device":
            commit(graph, ("set_device", "hot", f"/cpu:{step}"))
        else:
            commit(graph, ("set_attr", "hot", key, step))
        set_in[key if key == "device" else f"attr {key}"] = graph.head
        by_revision[graph.head] = dict(set_in)
    return by_revision


def blamed(graph, revision=None):
    return {field: each.revision.number for field, each in graph.blame("hot", revision=revision).items()}


@pytest.mark.slow
def test_every_revision_is_blamed_as_its_history_says(store, raw, expected):
    assert raw.execute("SELECT since FROM blame_marks").fetchall() == [(200,)]
    assert {revision: blamed(store["g"], revision) for revision in expected} == expected
    assert store.verify()
    store.drop("g")
    assert raw.execute("SELECT * FROM blame_marks").fetchall() == []


def test_the_versions_before_the_cache_entry_are_not_needed(store, raw, expected):
    raw.execute("DELETE FROM nodes WHERE until BETWEEN 1 AND 200")
    assert blamed(store["g"]) == expected[EDITS + 1]


def test_verify_finds_a_changed_cache_entry_and_blame_passes_over_a_broken_one(store, raw, expected):
    for ages in ("[2, 2, 2, 2, 2]", "[1"):
        raw.execute(f"UPDATE blame_marks SET ages = '{ages}'")
        with pytest.raises(gstore.StoreError, match="what `blame` has noted was changed"):
            store.verify()
    assert blamed(store["g"]) == expected[EDITS + 1]
