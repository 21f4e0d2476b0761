"""What one side has undone stays undone in a merge, or conflicts, however the change reached the two sides."""

import numpy as np
import pytest
from bodies import typed
from graphs import commit, floats, graph_def, refused
from variable_models import first_generation

CHAIN = ["x Placeholder", "a Neg x", "b Relu a", "c Neg x"]


@pytest.fixture
def ours(memory):
    return memory.load("ours", graph_def(*map(typed, CHAIN)))


@pytest.fixture
def theirs(ours):
    return ours.fork("theirs")


def ops(graph):
    return " ".join(node.op for name, node in graph.view().items() if name != "x")


def cross(ours, theirs, prefer=None):
    """Merge each side's head into the other."""
    our_head = ours.view()
    ours.merge(theirs, prefer)
    theirs.merge(our_head, prefer)


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize(("undone", "wanted"), [("a", "Neg Tanh Neg"), ("b", "Elu Relu Neg")])
def test_a_revert_survives_crossed_merges(ours, theirs, is_swapped, undone, wanted):
    commit(ours, ("set_op", "a", "Elu"))
    commit(theirs, ("set_op", "b", "Tanh"))
    cross(ours, theirs)
    (ours if undone == "a" else theirs).revert(2)
    one, other = (theirs, ours) if is_swapped else (ours, theirs)
    one.merge(other)
    assert ops(one) == wanted


def test_nodes_keep_their_identity_through_repeated_crossed_merges(ours, theirs):
    for turn in range(3):
        commit(ours, ("build", f"mine{turn}", "Neg", "x"))
        commit(theirs, ("build", f"yours{turn}", "Neg", "x"))
        cross(ours, theirs)
    commit(ours, ("remove", "yours2"), ("remove", "mine2"), ("set_op", "yours1", "Abs"))
    commit(theirs, ("remove", "mine1"), ("rename", "yours1", "kept"))
    ours.merge(theirs)
    assert set(ours.view()) == {*"xabc", "mine0", "yours0", "kept"} and ours.view()["kept"].op == "Abs"


@pytest.mark.parametrize(("prefer", "wanted"), [("ours", "Elu Abs Exp"), ("theirs", "Tanh Abs Exp")])
def test_a_conflict_that_each_side_resolved_in_its_own_way_comes_up_again(ours, theirs, prefer, wanted):
    commit(ours, ("set_op", "a", "Elu"))
    commit(theirs, ("set_op", "a", "Tanh"))
    cross(ours, theirs, "ours")
    commit(ours, ("set_op", "b", "Abs"))
    commit(theirs, ("set_op", "c", "Exp"))
    with refused("conflict", "ours Elu, theirs Tanh") as caught:
        ours.merge(theirs)
    assert [(each.node, each.field) for each in caught.value.conflicts] == [("a", "op")]
    ours.merge(theirs, prefer)
    assert ops(ours) == wanted


@pytest.mark.parametrize("undoer", ["ours", "theirs"])
@pytest.mark.parametrize("edit", [("set_op", "b", "Tanh"), ("build", "d", "Abs", "x"), ("remove", "c")])
def test_a_picked_change_that_one_side_has_undone_conflicts(memory, ours, theirs, undoer, edit):
    commit(theirs, edit)
    ours.cherry_pick(theirs)
    memory[undoer].revert(2)
    with refused("conflict", "only one still has it"):
        ours.merge(theirs)
    ours.merge(theirs, prefer=undoer)
    assert ops(ours) == "Neg Relu Neg" and ours.merge(theirs) is None


def test_a_picked_value_that_its_author_has_undone_conflicts(memory, tmp_path):
    ours = memory.load("ours", first_generation(tmp_path, v=np.float32([1]), w=np.float32([2])))
    theirs = ours.fork("theirs")
    commit(theirs, ("set_variable", "v", [10]))
    ours.cherry_pick(theirs)
    commit(theirs, ("set_variable", "v", [1]), ("set_variable", "w", [20]))
    with refused("conflict", "the value of 'v'"):
        ours.merge(theirs)
    ours.merge(theirs, prefer="ours")
    assert [each.numpy().item() for each in ours.view().variables.values()] == [10, 20]


@pytest.mark.parametrize("operation", ["merge", "cherry_pick"])
def test_the_undoing_of_a_dropped_graphs_work_is_not_passed_over(memory, ours, theirs, operation):
    third = ours.fork("third")
    commit(third, ("set_op", "b", "Tanh"))
    for each in (ours, theirs):
        getattr(each, operation)(third)
    memory.drop("third")
    ours.revert(2)
    with refused("conflict", "ours Relu, theirs Tanh"):
        ours.merge(theirs)


def test_a_merge_that_changes_nothing_is_remembered(ours, theirs):
    for each in (ours, theirs):
        commit(each, ("set_op", "b", "Tanh"))
    assert ours.merge(theirs) == 3 and ours.merge(theirs) is None
    commit(ours, ("set_op", "b", "Relu"))
    assert ours.merge(theirs) is None and ops(ours) == "Neg Relu Neg"


def test_a_revert_takes_out_a_node_that_went_and_came_back_with_a_merge(ours, theirs):
    commit(ours, ("build", "d", "Abs", "x"))
    theirs.cherry_pick(ours)
    ours.revert(2)
    ours.merge(theirs, prefer="theirs")
    assert "d" in ours.view()
    ours.revert(2)
    assert "d" not in ours.view()


def test_an_edit_that_a_rebase_has_skipped_goes_in_the_next_merge(ours, theirs):
    third = ours.fork("third")
    commit(theirs, ("set_op", "b", "Tanh"))
    commit(ours, ("set_op", "a", "Elu"))
    third.merge(theirs)
    third.merge(ours)
    theirs.rebase(ours, skip=[2])
    third.merge(theirs)
    assert ops(third) == "Elu Relu Neg"


def test_an_order_that_both_sides_once_had_does_not_come_back(memory):
    ours = memory.load("ours", graph_def(*map(typed, ["b Relu a", "a Neg x", "x Placeholder"])))
    theirs = ours.fork("theirs")
    commit(ours, ("sort",))
    theirs.merge(ours)
    ours.revert(2)
    commit(theirs, ("set_op", "b", "Tanh"))
    ours.merge(theirs)
    assert list(ours.view()) == ["b", "a", "x"] and ours.view()["b"].op == "Tanh"


@pytest.mark.parametrize("edit", [("set_op", "new", "Abs"), ("remove", "new")])
@pytest.mark.parametrize("through_another", [False, True])
def test_a_node_that_was_merged_in_and_renamed_is_still_the_other_sides_node(memory, edit, through_another):
    main = memory.load("main", graph_def(*floats("x Placeholder", "y Neg x")))
    author, other = main.fork("author"), main.fork("other")
    commit(author, ("build", "new", "Relu", "x"))
    other.merge(author)
    main.merge(other if through_another else author)
    commit(main, ("rename", "new", "renamed"))
    commit(author, ("set_device", "y", "/cpu:0"))
    main.merge(author)

    commit(author, edit)
    if edit[0] == "remove":
        with refused("conflict", "renamed"):
            main.merge(author)
    else:
        main.merge(author)
        assert main.view()["renamed"].op == "Abs" and "new" not in main.view()
