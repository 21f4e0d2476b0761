"""What one commit hands on to the next never outlives the revision that it is true of."""

import pytest
from graphs import commit, graph_def, refused

import gstore


@pytest.fixture
def graph(store):
    graph = store.load("g", graph_def("a"))
    commit(graph, ("add_node", "b", "NoOp"))
    return graph


def devices(graph):
    return {name: node.device for name, node in graph.view().items()}


def test_a_label_of_a_commit_that_failed_is_stored_by_the_next(store, graph, before_statement):
    def fail(connection):
        raise KeyboardInterrupt

    with before_statement(lambda _, sql: sql == "COMMIT", fail), pytest.raises(KeyboardInterrupt):
        commit(graph, ("set_device", "a", "/cpu:1"))
    commit(graph, ("set_device", "b", "/cpu:2"))
    commit(graph, ("set_device", "a", "/cpu:1"))
    assert devices(graph) == {"a": "/cpu:1", "b": "/cpu:2"}
    store.verify()


def test_ids_are_read_again_after_a_commit_of_another_writer(store, target, graph):
    with gstore.open(target) as other:
        commit(other["g"], ("add_node", "c", "NoOp", [], "/cpu:1"))
    commit(graph, ("add_node", "d", "NoOp", [], "/cpu:2"))
    assert devices(graph) == {"a": "", "b": "", "c": "/cpu:1", "d": "/cpu:2"}
    store.verify()


def test_the_id_of_a_removed_node_is_not_given_to_the_next(graph):
    commit(graph, ("remove_node", "b"))
    added = commit(graph, ("add_node", "c", "NoOp")).revision
    assert [entry.number for entry in graph.log("c")] == [added]


def test_a_move_after_a_refused_edit_is_still_checked(graph):
    with refused("bad_device"), graph.mutate() as m:
        m.set_name("a", "b")
        with refused("name_conflict"):
            m.apply()
        m.set_device("a", "no device")


def test_an_ended_mutation_keeps_its_handles_and_shows_no_nodes(graph):
    with graph.mutate() as m:
        handle = m.add_node("c", "NoOp")
        m.rename("c", "d")
        view = m.view
    assert (handle.name, handle.output_types) == ("d", ())
    for name in "ad":
        with refused("closed"):
            view[name]


def test_a_fork_finds_attributes_that_two_writers_both_stored(store, graph, raw):
    columns = "hash, data"
    raw.execute(f"INSERT INTO attr_sets ({columns}) SELECT {columns} FROM attr_sets")
    raw.commit()
    assert not graph.diff(graph, graph.fork("f"))
