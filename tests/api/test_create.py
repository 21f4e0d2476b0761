"""Starting an empty graph. It and its forks are free-form: their commits are checked only on request."""

import pytest
from graphs import EXAMPLE, commit, graph_def, refused

import gstore

CUSTOM_NODE = ("add_node", "mine", "MyOwnOp")


def assert_free_form(graph):
    """Assert that a node of an unknown op is refused with `check=True`, and commits silently without it."""
    head = graph.head
    with refused("unknown_op", "MyOwnOp"):
        commit(graph, CUSTOM_NODE, check=True)
    mutation = commit(graph, CUSTOM_NODE)
    assert (mutation.revision, mutation.warnings) == (head + 1, [])


@pytest.fixture
def sketch(store):
    """Return a graph that began empty and has one node now, so that its forks do not begin empty."""
    graph = store.create("sketch")
    commit(graph, ("add_node", "first", "NoOp"))
    return graph


def test_a_created_graph_has_no_nodes_and_one_log_entry(store):
    graph = store.create("sketch", author="ada")
    [entry] = graph.log()
    assert (list(store), len(graph.view())) == (["sketch"], 0)
    assert (entry.number, entry.message, entry.author) == (1, "Create sketch", "ada")
    assert list(entry.edits) == [{"do": "create"}]
    assert store.create("other", message="Start").revision().message == "Start"
    assert set(store.verify()) == {"sketch", "other"}


def test_a_created_graph_exports_as_a_graph_def(store, sketch, tmp_path):
    for revision, names in ((1, []), (2, ["first"])):
        file = tmp_path / f"{revision}.pb"
        sketch.view(revision).export(file)
        assert [each.name for each in gstore.proto.GraphDef.FromString(file.read_bytes()).node] == names


def test_a_taken_name_is_refused_and_its_graph_stays(store, sketch):
    with refused("exists", "'sketch'"):
        store.create("sketch")
    assert list(store["sketch"].view()) == ["first"]


def test_a_created_graph_is_free_form(sketch):
    assert_free_form(sketch)


def test_a_graph_that_was_loaded_empty_is_free_form(store):
    assert_free_form(store.load("g", graph_def()))


def test_forks_stay_free_form_after_their_origins_are_dropped(store, target, sketch):
    sketch.fork("child").fork("grandchild")
    assert_free_form(store["child"])
    store.drop("sketch")
    store.drop("child")
    with gstore.open(target) as reopened:
        assert_free_form(reopened["grandchild"])


@pytest.mark.parametrize("is_fork", [False, True])
def test_a_pushed_graph_stays_free_form(sketch, memory, is_fork):
    pushed = sketch.fork("fork") if is_fork else sketch
    pushed.push(memory, create=True)
    assert_free_form(memory[pushed.name])


def test_a_loaded_graph_that_takes_a_free_form_graphs_name_is_checked(store, sketch):
    store.drop("sketch")
    graph = store.load("sketch", EXAMPLE)
    for each in (graph, graph.fork("fork")):
        with refused("unknown_op"):
            commit(each, CUSTOM_NODE)


def test_a_graph_that_was_emptied_later_is_still_checked(store):
    graph = store.load("g", graph_def("a"))
    commit(graph, ("remove", "a"))
    with refused("unknown_op"):
        commit(graph, CUSTOM_NODE)


def test_a_merge_into_a_free_form_graph_is_checked_only_on_request(sketch):
    fork = sketch.fork("fork")
    commit(fork, CUSTOM_NODE)
    with refused("unknown_op"):
        sketch.merge(fork, check=True)
    assert sketch.merge(fork) == 3


def test_the_command_creates_a_store_and_a_free_form_graph(run):
    script = '{"do": "add_node", "name": "mine", "op": "MyOwnOp"}'
    assert run("create sketch -m Start --author ada") == "Created sketch\n"
    assert [(entry["message"], entry["author"]) for entry in run("log sketch --json")] == [("Start", "ada")]
    assert run("create other --json") == {"graph": "other", "revision": 1}
    assert "'sketch'" in run("create sketch", 1)
    assert "'MyOwnOp' is not known" in run("edit sketch - --check", 1, stdin=script)
    assert run("edit sketch -", stdin=script) == "Committed sketch@2\n"
    run("export sketch out.pb")
    assert run("diff sketch out.pb --exit-code") == ""
