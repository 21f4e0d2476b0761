"""What `view.check()` finds, and how one finding is told from another."""

import random

import networkx
import pytest
from graphs import FLOAT, INT, commit, floats, graph_def, located, loop, meta_graph, node

from gstore import proto


def of_kind(view, kind):
    return [fault for fault in view.check() if fault.kind == kind]


def places(view, kind):
    return [(fault.nodes, fault.subject) for fault in of_kind(view, kind)]


def enter(spec, frame):
    return node(spec, T=FLOAT, frame_name={"s": frame.encode()})


def call(name):
    return {"func": {"name": name}}


def broken_nodes():
    """At least one finding of every kind that a node can have. Each name holds "node"."""
    return [
        *floats("node_x Placeholder", "node_port Mul node_x:1 node_x:1", "node_few Mul node_x"),
        *floats("node_a Neg node_c", "node_b Neg node_a", "node_c Mul node_a node_b"),
        *floats("node_orphan Mul node_gone node_gone", "node_enter Enter node_x"),
        node("node_typed Mul node_x node_x", T=INT),
        node("node_old Inv node_x", T=FLOAT, colour={"i": 1}, size={"i": 2}),
        node("node_withdrawn BatchFFT"),
        node("node_if If", then_branch=call("absent"), else_branch=call("absent")),
        located("node_stale Neg node_x", "node_nobody"),
        enter("node_in Enter node_x", "f"),
        enter("node_again Enter node_in", "f"),
        *floats("node_mixed Mul node_in node_x", "node_next NextIteration node_x", "node_merge Merge node_next"),
        *("node_cond LoopCond node_x", "node_cond2 LoopCond node_x", "node_custom Custom", "node_custom2 Custom"),
        node("node_!", device="nowhere"),
    ]


def test_every_finding_has_a_subject_that_sets_it_apart_and_names_no_node(quick):
    found = quick(*broken_nodes(), repair=True).view().check()
    assert {fault.kind for fault in found} == {
        *("missing_fanin", "cycle", "bad_output_index", "type_mismatch", "wrong_input_count", "bad_attr"),
        *("missing_frame_name", "mismatched_parent", "mixed_frames", "multiple_loop_conds"),
        *("deprecated_op", "missing_function", "stale_reference"),
        *("unknown_op", "unknown_attr", "bad_device", "bad_name"),
    }
    assert [fault for fault in found if not fault.subject or "node_" in fault.subject] == []
    assert len({(fault.kind, fault.nodes, fault.subject) for fault in found}) == len(found)


def test_a_rename_and_a_sort_leave_every_finding_as_it_was(quick):
    def identities(view):
        found = set()
        for fault in view.check():
            old_names = tuple(name.removeprefix("s/") for name in fault.nodes)
            found.add((fault.kind, old_names, fault.subject))
        return found

    graph = quick(*broken_nodes(), repair=True)
    before = graph.view()
    commit(graph, ("rename_scope", "", "s"), ("sort", True))
    after = graph.view()
    assert list(after) != [f"s/{name}" for name in before]
    assert identities(after) == identities(before)


def test_each_bad_input_is_a_finding_that_leads_with_its_consumer(quick):
    view = quick(*broken_nodes(), "waits NoOp ^node_gone", repair=True).view()
    assert places(view, "bad_output_index") == [
        (("node_port", "node_x"), "input 0"),
        (("node_port", "node_x"), "input 1"),
    ]
    assert (("node_typed", "node_x"), "input 1") in places(view, "type_mismatch")
    assert places(view, "missing_fanin") == [
        (("node_orphan", "node_gone"), "input 0"),
        (("node_orphan", "node_gone"), "input 1"),
        (("waits", "node_gone"), "a control input"),
    ]


def test_a_finding_keeps_its_advice_apart_from_its_message(quick):
    mistyped = node("c Const", dtype=FLOAT, value={"tensor": {"dtype": INT["type"]}})
    bad_attr, unknown_op = quick(mistyped, "z Zzyzx").view().check()
    assert bad_attr.advice.python == "set one of them to match the other"
    assert unknown_op.message == "'z': op 'Zzyzx' is not known"
    assert unknown_op.text().endswith("with ops=")
    assert unknown_op.text(for_command=True).endswith("with --ops")


def test_overlapping_cycles_are_one_finding_with_all_their_nodes(quick):
    tangle = ["x", "a Op x b d", "b Op a", "c Op b", "d Op c"]
    view = quick(*tangle, "between Op d", "e Op between f", "f Op e", *loop("sound", "x")).view()
    first, second = of_kind(view, "cycle")
    assert first.nodes == ("a", "b", "c", "d")
    assert first.message == "the graph has a cycle: 'a' -> 'b' -> 'a'"
    assert second.nodes == ("e", "f")


def test_a_cycle_hides_no_merge_that_nothing_enters(quick):
    unentered_loop = ["n NextIteration m", "m Merge n"]
    view = quick("x", "a Op b", "b Op a", *unentered_loop, "next NextIteration x", "merge Merge next").view()
    assert places(view, "cycle") == [(("a", "b"), "edges"), (("m", "n"), "entry"), (("merge",), "entry")]


@pytest.mark.parametrize("seed", range(40))
def test_cycles_are_the_strongly_connected_components(quick, seed):
    shape = networkx.gnm_random_graph(40, 40 + seed, seed=seed, directed=True)
    shape = networkx.relabel_nodes(shape, lambda number: f"n{number}")
    specs = [" ".join([name, "Op", *shape.predecessors(name)]) for name in shape]
    random.Random(seed).shuffle(specs)
    found = [sorted(fault.nodes) for fault in of_kind(quick(*specs).view(), "cycle")]
    expected = [sorted(names) for names in networkx.strongly_connected_components(shape) if len(names) > 1]
    assert sorted(found) == sorted(expected)


def test_one_frame_error_hides_no_other(quick):
    enters = [enter("e Enter x", "f"), enter("e2 Enter x", "g"), "bare Enter x"]
    view = quick("x", *enters, "three Op x e e2", "two Op e e2", "a Op x b", "b Op a").view()
    assert places(view, "mixed_frames") == [
        (("three", "x", "e"), "frame 'f' and the root frame"),
        (("three", "x", "e2"), "frame 'g' and the root frame"),
        (("two", "e", "e2"), "frame 'f' and frame 'g'"),
    ]
    assert places(view, "missing_frame_name") == [(("bare",), "frame_name")]
    assert places(view, "cycle") == [(("a", "b"), "edges")]


def test_a_stale_name_is_a_finding_in_each_part_that_holds_it(memory):
    model = meta_graph()
    model.signature_def["serve"].outputs["y"].name = "gone:0"
    model.collection_def["losses"].node_list.value.append("gone:0")
    assert places(memory.load("g", model).view(), "stale_reference") == [
        (("gone",), "collection 'losses'"),
        (("gone",), "signature 'serve'"),
    ]


def test_a_stale_name_is_a_warning_only_if_nothing_in_its_part_needs_it(memory):
    context = proto.CondContextDef(pred_name="needed:0", values_def={"values": ["needed:0", "noted:0"]})
    collections = {"cond_context": {"bytes_list": {"value": [context.SerializeToString()]}}}
    model = proto.MetaGraphDef(graph_def=graph_def("x"), collection_def=collections)
    found = memory.load("g", model).view().check()
    assert [(fault.nodes, fault.severity) for fault in found] == [(("needed",), "error"), (("noted",), "warning")]
