"""Credit goes to whoever did the work, and not to whoever merged, picked, forked, froze or rebased it."""

import numpy as np
import pytest
from graphs import ROOT, commit, floats, graph_def
from variable_models import first_generation

MONDAY, TUESDAY = ROOT / "examples/monday", ROOT / "examples/tuesday"
ONE = np.float32([1])


def authors(graph, *node, **filters):
    return [entry.author for entry in graph.log(*node, **filters)]


def blamed(graph, node, field, **options):
    return graph.blame(node, **options)[field].revision.author


def bring(store, road, main, fork):
    """Bring all of a fork's work into `main` by some road, as the user cy, and then drop every other graph."""
    if road == "merge":
        main.merge(fork, author="cy")
    elif road == "merge of a fork of it":
        main.merge(fork.fork("second", author="cy"), author="cy")
    elif road == "picks":
        for number in range(2, fork.head + 1):
            main.cherry_pick(fork, number, author="cy")
    else:
        middle = main.fork("middle", 1, author="cy")
        middle.merge(fork, author="cy")
        store.drop(fork.name)
        main.merge(middle, author="cy") if road == "merge of a merge" else main.cherry_pick(middle, author="cy")
    for name in set(store) - {main.name}:
        store.drop(name)


ROADS = ["merge", "merge of a fork of it", "picks", "merge of a merge", "pick of a merge"]


@pytest.mark.parametrize("road", ROADS)
def test_the_log_finds_work_that_was_brought_in(store, tmp_path, road):
    main = store.load("main", first_generation(tmp_path, u=ONE, v=ONE, w=ONE), author="loader")
    commit(main, ("add_node", "leaf", "NoOp"), author="loader")
    main = main.fork("team", author="loader")
    store.drop("main")
    fork = main.fork("fork")
    commit(main, ("set_variable", "u", [7]), author="dee")
    commit(fork, ("set_variable", "w", [2]), ("set_op", "y", "Neg"), author="ada", message="First try")
    commit(fork, ("set_variable", "w", [3]), ("set_op", "y", "Abs"), author="bob", message="Second try")
    commit(fork, ("set_variable", "v", [4]), ("remove", "leaf"), author="eve")
    bring(store, road, main, fork)

    assert authors(main, variable="w") == authors(main, "y") == ["bob", "ada", "loader"]
    assert authors(main, variable="v") == authors(main, "leaf") == ["eve", "loader"]
    assert authors(main, variable="u") == ["dee", "loader"]
    assert authors(main, variable="w", limit=1) == authors(main, "y", limit=1) == ["bob"]
    assert authors(main, "y", variable="w", author="ada") == ["ada"]
    assert authors(main, "y", author="eve") == authors(main, variable="w", author="cy") == []
    assert [entry.message for entry in main.log(author="ada")] == ["First try"]
    assert authors(main, message="second try") == ["bob"]
    assert main.log(variable="w")[0].source == main.blame("y")["op"].source == "fork@3"
    assert [entry.number for entry in main.log()] == list(range(main.head, 0, -1))


def test_work_that_comes_back_in_a_merge_is_listed_once(memory):
    main = memory.load("main", graph_def(*floats("x Placeholder", "a Relu x", "b Relu a")), author="loader")
    fork = main.fork("fork")
    commit(main, ("set_op", "a", "Elu"), author="ada")
    fork.merge(main, author="cy")
    commit(fork, ("set_device", "a", "/cpu:0"), author="bob")
    main.merge(fork, author="cy")
    assert authors(main, "a") == ["bob", "ada", "loader"]
    assert [entry.number for entry in main.log(author="ada")] == [2]
    assert [entry.number for entry in main.log(author="cy")] == [3]


def test_a_variable_keeps_its_author_when_an_export_renames_it(memory):
    nightly = memory.load("nightly", MONDAY, author="monday")
    fork = nightly.fork("fork")
    commit(fork, ("set_variable", "conv/kernel", np.ones((3, 3, 3, 8), np.float32)), author="ada")
    nightly.update(TUESDAY, author="tuesday")
    fork.merge(nightly, prefer="ours", author="cy")
    assert authors(fork, variable="head/kernel")[0] == "tuesday"
    assert authors(fork, variable="conv/kernel")[0] == "ada"


@pytest.mark.parametrize("road", ["here", "on a fork", "merged before", "merged after"])
def test_blame_sees_through_a_freeze(memory, road):
    graph = memory.load("g", MONDAY, author="loader")
    edited = graph.fork("fork") if road.startswith("merged") else graph
    commit(edited, ("set_variable", "head/bias", [0, 0, 9]), author="ada", message="Favour the third")
    with edited.mutate(author="bob") as m:
        m.rewrite("Relu(x)", "Elu(x)")
    if road == "merged before":
        graph.merge(edited, author="cy")
    if road == "on a fork":
        graph = graph.fork("fork", author="cy")
    with (edited if road == "merged after" else graph).mutate(author="freezer") as m:
        m.set_variable("conv/kernel", np.ones((3, 3, 3, 8), np.float32))
        names = {name: m.view.variables[name].nodes for name in ("head/bias", "head/kernel", "conv/kernel")}
        m.freeze()
    if road == "merged after":
        graph.merge(edited, author="cy")
        memory.drop("fork")

    view = graph.view()
    constants = {name: next(node for node in nodes if node in view) for name, nodes in names.items()}
    assert [blamed(graph, node, "attr value") for node in constants.values()] == ["ada", "loader", "freezer"]
    assert graph.blame(constants["head/bias"])["attr value"].revision.message == "Favour the third"
    assert blamed(graph, constants["head/bias"], "op") == "freezer"
    elu = next(name for name, node in view.items() if node.op == "Elu")
    assert blamed(graph, elu, "op") == "bob"


def test_a_rebase_takes_no_credit(store, tmp_path):
    main = store.load("main", first_generation(tmp_path, u=ONE, w=ONE), author="loader")
    fork, third = main.fork("fork"), main.fork("third")
    commit(fork, ("set_variable", "u", [5]), author="ada")
    commit(fork, ("add_node", "mine", "NoOp"), author="ada")
    commit(third, ("add_control", "y", "w"), author="dee")
    fork.merge(third, author="cy")
    commit(main, ("set_variable", "w", [2]), ("set_op", "y", "Neg"), author="bob")
    commit(main, ("rename", "w", "v"), ("set_device", "x", "/cpu:0"), author="eve")
    fork.rebase(main, author="cy")
    store.drop("main")
    assert authors(fork, variable="v")[0] == "bob"
    assert authors(fork, variable="u")[0] == "ada"
    assert [blamed(fork, *field) for field in [("x", "device"), ("v", "name"), ("mine", "op")]] == ["eve", "eve", "ada"]
    assert authors(fork, "x")[0] == "eve"
    assert [entry.source for entry in fork.log(author="bob")] == ["main@2"]
    assert [entry.number for entry in fork.log(author="ada")] == [3, 2]
    assert "cy" not in {each.revision.author for name in fork.view() for each in fork.blame(name).values()}


def test_a_replayed_edit_is_its_authors_where_it_reaches_new_nodes(memory):
    main = memory.load("main", graph_def(*floats("x Placeholder", "a Relu x", "y Neg a")))
    fork = main.fork("fork")
    commit(fork, ("rewrite", "Relu(x)", "Elu(x)"), author="ada")
    commit(main, ("add_node", *floats("b Relu y")), ("add_node", *floats("z Neg b")), author="bob")
    fork.rebase(main, author="cy")
    assert (blamed(fork, "b", "op"), blamed(fork, "z", "op")) == ("ada", "bob")


def test_a_rebased_freeze_credits_each_weight_to_whoever_set_it(memory):
    nightly = memory.load("nightly", MONDAY, author="monday")
    fork = nightly.fork("fork")
    commit(fork, ("rewrite", "Relu(x)", "Elu(x)"), author="ada")
    commit(fork, ("freeze",), author="freezer")
    nightly.update(TUESDAY, author="tuesday")
    commit(nightly, ("set_variable", "head/bias", [0, 0, 9]), author="bob")
    fork.rebase(nightly, author="cy")
    view, variables = fork.view(), nightly.view().variables
    bias, kernel = (
        next(node for node in variables[name].nodes if node in view) for name in ("head/bias", "head/kernel")
    )
    memory.drop("nightly")
    assert (blamed(fork, bias, "attr value"), blamed(fork, kernel, "attr value")) == ("bob", "tuesday")
    assert {blamed(fork, name, "op") for name, node in view.items() if node.op == "Elu"} == {"ada"}
    assert "cy" not in {each.revision.author for name in view for each in fork.blame(name).values()}


def test_the_commands_show_the_credit(run, tmp_path):
    first_generation(tmp_path / "net", w=ONE)
    run("load net")
    run("fork net trial")
    run("set trial y --op Neg --author ada -m Negate")
    run("merge net trial --author cy")
    [entry] = run("log net --author ada --json")
    assert [entry[key] for key in ("revision", "author", "message", "source")] == [2, "ada", "Negate", "trial@2"]
    assert "Negate (from trial@2)" in run("log net y") and "Negate (from trial@2)" in run("blame net y")
    [op] = [row for row in run("blame net y --json") if row["field"] == "op"]
    assert (op["author"], op["message"], op["source"]) == ("ada", "Negate", "trial@2")


def test_the_last_entry_of_a_variables_log_takes_as_few_rows_in_a_long_history(memory, tmp_path, statements):
    def rows_after(revisions):
        graph = memory.load(f"g{revisions}", first_generation(tmp_path, w=ONE))
        for number in range(revisions):
            commit(graph, ("set_variable", "w", [number + revisions]))
        assert [entry.number for entry in graph.log(variable="w")] == list(range(revisions + 1, 0, -1))
        statements.clear()
        graph.log(variable="w", limit=1)
        return sum(len(each.rows) for each in statements)

    assert rows_after(90) == rows_after(20)


@pytest.mark.parametrize("resource", [False, True])
def test_a_real_training_run_keeps_its_weights_and_authors(v1, memory, tmp_path, resource):
    with v1.Graph().as_default(), v1.Session() as session:
        halves = v1.fixed_size_partitioner(2)
        table = v1.get_variable("table", [4], partitioner=halves, use_resource=resource)
        scale = v1.get_variable("y", initializer=1.0, use_resource=resource)
        v1.multiply(v1.placeholder(v1.float32, [4], "x") + table, scale, name="out")
        saver, step = v1.train.Saver(), scale.assign_add(1.0)
        session.run(v1.global_variables_initializer())
        saver.save(session, str(tmp_path / "net"), 1)
        session.run(step)
        saver.save(session, str(tmp_path / "net"), 2)
    graph = memory.load("g", tmp_path / "net-1.meta", checkpoint=tmp_path / "net-1", author="loader")
    graph.update(tmp_path / "net-2.meta", author="trainer")
    assert graph.view().variables["y"].numpy() == 2
    commit(graph, ("set_variable", "table", [1, 2, 3, 4]), author="ada")
    with graph.mutate(author="freezer") as m:
        m.add_signature("serving_default", inputs={"x": "x:0"}, outputs={"y": "out:0"})
        m.freeze()
    constants = ["table/part_0", "table/part_1", "y_1"]  # the output's key has taken the name "y"
    assert [blamed(graph, name, "attr value") for name in constants] == ["ada", "ada", "trainer"]
