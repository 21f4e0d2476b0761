"""Edits that are refused or warned of, because TensorFlow would abort or would not do what was meant."""

import pytest
from bodies import function_def, typed
from graphs import FLOAT, commit, graph_def, meta_graph, node, refused, with_function

import gstore
from gstore import DType, proto


def kinds(mutation):
    return [fault.kind for fault in mutation.warnings]


@pytest.mark.parametrize("op", ["_Arg", "_Retval", "_DeviceArg", "_DeviceRetval"])
def test_a_function_gains_no_argument_or_result_by_a_node(memory, op):
    graph = memory.load("g", with_function())
    with refused("ill_formed", "abort"), graph.mutate() as m:
        m.function("f").add_node("extra", op, attrs={"index": 2})
    with refused("ill_formed", "abort"), graph.mutate() as m:
        m.function("f").set_op("effect", op)


def test_no_function_comes_to_call_itself(memory):
    graph = memory.load("g", with_function())
    call_of_f = {"f": proto.AttrValue(func={"name": "f"})}
    with refused("ill_formed", "call itself"), graph.mutate() as m:
        m.function("f").add_node("again", "f", ["a"])
    with graph.mutate(check=False) as m:
        m.function("unused").add_node("call", "PartitionedCall", attrs=call_of_f)
    with refused("ill_formed", "call itself"), graph.mutate() as m:
        m.function("f").add_node("back", "unused")


def test_a_node_that_would_abort_already_can_still_be_edited(quick):
    graph = quick("x", node("enter Enter x", parallel_iterations={"i": -1}), node("fine Enter x"))
    assert commit(graph, ("set_attr", "enter", "frame_name", "loop")).revision == 2
    with refused("ill_formed", "parallel_iterations"):
        commit(graph, ("set_attr", "fine", "parallel_iterations", -1))


def test_an_attribute_that_the_op_lacks_is_refused(quick):
    graph = quick(typed("x Placeholder"), typed("m MatMul x x"))
    with refused("unknown_attr") as caught:
        commit(graph, ("set_attr", "m", "transpose_B", True), ("set_attr", "m", "_note", 1))
    [fault] = caught.value.faults
    assert (fault.kind, fault.nodes) == ("unknown_attr", ("m",))
    assert "did you mean 'transpose_b'" in fault.message


def test_an_op_that_stock_tensorflow_lacks_gets_a_warning_when_it_is_added():
    with gstore.open(":memory:", ops=proto.OpList(op=[{"name": "Mine"}])) as store:
        graph = store.load("g", graph_def("a"))
        assert kinds(commit(graph, ("build", "b", "Mine"))) == ["custom_op"]
        assert kinds(commit(graph, ("set_device", "b", "/gpu:0"))) == []


@pytest.mark.parametrize("name", ["a:0", "a:1", "^a"])
def test_a_node_whose_name_reads_as_another_is_not_wired(quick, name):
    graph = quick("a")
    with refused("ill_formed", "something else"), graph.mutate() as m:
        m.add_node("c", "Foo", [m.add_node(name, "Foo")])


def test_a_node_that_shares_its_name_with_an_argument_is_wired_as_itself(memory):
    message = graph_def()
    arguments = {"input_arg": [{"name": "a", **FLOAT}]}
    message.library.function.add(signature={"name": "f", **arguments}, node_def=[node("a Const", dtype=FLOAT)])
    graph = memory.load("g", message)
    with graph.mutate() as m:
        body = m.function("f")
        body.add_node("b", "Mul", [body.view["a"], "a"], attrs={"T": "float"})
    assert graph.view().functions["f"]["b"].inputs == ("a:output:0", "a")


def test_a_handle_follows_its_node(quick):
    with quick(typed("x Placeholder")).mutate() as m:
        cast = m.build("cast", "Cast", "x", attrs={"DstT": "int32"})
        m.apply()
        m.set_attr(cast, "DstT", "bool")
        assert cast.output_types == (DType.BOOL,)
        m.rename("cast", "flag")
        m.set_attr("flag", "DstT", "half")
    assert (cast.name, cast.output_types) == ("flag", (DType.HALF,))


@pytest.mark.parametrize("verb", ["remove", "bypass"])
def test_the_effects_before_a_removed_control_result_still_run(memory, verb):
    specs = ["a Placeholder", "first CheckNumerics a", "second CheckNumerics a", "last CheckNumerics a ^first ^second"]
    function = function_def("f", [typed(spec) for spec in specs], {"y": "a"})
    function.signature.control_output.append("last")
    function.control_ret["last"] = "last"
    graph = memory.load("g", proto.GraphDef(library={"function": [function]}))
    with graph.mutate() as m:
        getattr(m.function("f"), verb)("last")
    [exported] = graph.view().to_graph_def().library.function
    assert dict(exported.control_ret) == {"first": "first", "second": "second"}
    assert list(exported.signature.control_output) == ["first", "second"]


def test_an_extract_in_a_function_says_that_the_results_stay(memory):
    with memory.load("g", with_function()).mutate() as m:
        m.function("f").extract(["relu"])
    assert (m.revision, kinds(m)) == (None, ["results_kept"])


def test_a_captured_constant_is_seen_by_both_loaders(memory):
    objects = {"nodes": [{"constant": {"operation": "captured"}}]}
    nodes = graph_def(typed("captured Const"), typed("other Const"))
    signatures = {"serve": {"outputs": {"a": {"name": "captured:0"}, "b": {"name": "other:0"}}}}
    graph = memory.load("g", proto.MetaGraphDef(graph_def=nodes, object_graph_def=objects, signature_def=signatures))
    assert kinds(commit(graph, ("set_attr", "captured", "value", 7))) == []
    with refused("top_level_only", "'other'"):
        commit(graph, ("set_attr", "other", "value", 7))


def test_an_initializer_is_found_under_any_name(quick):
    graph = quick(
        *map(typed, ["x Placeholder", "zero Const", "w VariableV2"]),
        *map(typed, ["w/Assign Assign w x", "setup Assign w zero", "reset Assign w zero", "y Neg w"]),
    )
    commit(graph, ("extract", ["y"]))
    assert list(graph.view()) == ["zero", "w", "setup", "y"]


def test_a_collection_of_unknown_form_names_only_whole_names(memory):
    graph = memory.load("g", meta_graph())
    commit(graph, ("add_node", "los", "NoOp"))
    assert kinds(commit(graph, ("remove", "los"))) == []
    assert kinds(commit(graph, ("remove", "loss"))) == ["opaque_reference"]


def test_advice_is_in_the_words_of_each_interface(quick):
    with refused("dangling_fanout", "bypass()") as caught:
        commit(quick("a", "b Neg a"), ("remove", "a"))
    assert "--bypass" not in str(caught.value)
    assert "--bypass" in caught.value.text(for_command=True)
    assert "()" not in caught.value.text(for_command=True)
