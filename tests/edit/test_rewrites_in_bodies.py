"""Each rewrite does the same in the main graph and in a function, where a port is spelled by its output's name."""

import pytest
from bodies import FunctionBody, MainBody, typed
from graphs import INT, refused

import gstore

INT64 = {"type": 9}
SPARSE = [typed("i Placeholder", dtype=INT64), "s SparseSplit i i x i"]  # its float values are ports 2 and 3


@pytest.fixture(params=[MainBody, FunctionBody], ids=["main", "function"])
def body_of(request, memory):
    """Makes a sound body from nodes and results. All have the float inputs `x` and `w`."""

    def make(*nodes, **results):
        given = ["x Placeholder", "w Placeholder", *nodes]
        body = request.param(memory, [typed(each) if isinstance(each, str) else each for each in given], results)
        assert body.graph.view().check() == []
        return body

    return make


def assert_holds(body, inputs, **results):
    """The export has just these nodes, in this order, with these inputs and results, and is still sound."""
    expected = [(name, [body.spell(text) for text in texts.split()]) for name, texts in inputs.items()]
    assert [(each.name, list(each.input)) for each in body.nodes()] == expected
    assert body.results() == {key: body.spell(text) for key, text in results.items()}
    assert body.graph.view().check() == []


def test_rename_keeps_the_port_of_every_reader(body_of):
    body = body_of("u Unique x", "c Cast u:1", "m Mul c u", "n NoOp ^u", y="m", z="u")
    body.edit("rename", "u", "v")
    assert_holds(body, {"v": "x", "c": "v:1", "m": "c v", "n": "^v"}, y="m", z="v")


def test_rename_moves_a_colocation(body_of):
    body = body_of("a Neg x", typed("b Neg a", _class={"list": {"s": [b"loc:@a"]}}), y="b")
    body.edit("rename", "a", "z")
    assert body.nodes()[1].attr["_class"].list.s == [b"loc:@z"]


@pytest.mark.parametrize(("new", "kind"), [("b", "name_conflict"), ("x", "name_conflict"), ("b:1", "ill_formed")])
def test_rename_refuses_a_name_that_is_taken_or_reads_as_a_port(body_of, new, kind):
    body = body_of("a Neg x", "b Neg a", y="b")
    with refused(kind):
        body.edit("rename", "a", new)
    assert body.graph.head == 1


def test_rename_scope_moves_whole_segments_and_keeps_ports(body_of):
    body = body_of("a Const", "a/s Split a x", "a/m Mul a/s:1 a/s", "ab/n Neg a/m ^a/s", y="ab/n", z="a/s:1")
    body.edit("rename_scope", "a", "b")
    assert_holds(body, {"b": "", "b/s": "b x", "b/m": "b/s:1 b/s", "ab/n": "b/m ^b/s"}, y="ab/n", z="b/s:1")


def test_a_scope_can_be_added_and_stripped_again(body_of):
    body = body_of("u Unique x", "c Cast u:1", y="c")
    body.edit("rename_scope", "", "s")
    assert body.results() == {"y": body.spell("s/c")}
    body.edit("rename_scope", "s", "")
    assert_holds(body, {"u": "x", "c": "u:1"}, y="c")


def test_rewire_tells_apart_outputs_that_have_the_same_index(body_of):
    body = body_of("u Unique x", "v Unique w", "c Cast u:1", "m Mul c u", y="m", z="u")
    body.edit("rewire", "u:1", "v:1")
    assert_holds(body, {"u": "x", "v": "w", "c": "v:1", "m": "c u"}, y="m", z="u")
    body.edit("rewire", "u", "v")
    assert_holds(body, {"u": "x", "v": "w", "c": "v:1", "m": "c v"}, y="m", z="v")


def test_rewire_finds_a_port_within_a_later_list_of_outputs(body_of):
    body = body_of(*SPARSE, "n IdentityN x w", "m Mul s:2 s:3", y="m", z="s:3")
    body.edit("rewire", "s:3", "n:1")
    assert_holds(body, {"s": "i i x i", "n": "x w", "m": "s:2 n:1"}, y="m", z="n:1")
    body.edit("rewire", "n:1", "s:3")
    assert_holds(body, {"s": "i i x i", "n": "x w", "m": "s:2 s:3"}, y="m", z="s:3")


def test_rewire_leaves_control_edges_and_what_the_new_tensor_is_computed_from(body_of):
    body = body_of("k Const", "s Split k x", "a Neg s:1", "b Relu a", "m Mul s:1 s", "n NoOp ^s", y="m")
    body.edit("rewire", "s:1", "b")
    assert_holds(body, {"k": "", "s": "k x", "a": "s:1", "b": "a", "m": "b s", "n": "^s"}, y="m")


def test_rewire_moves_readers_from_one_input_to_another(body_of):
    body = body_of("m Mul x x", y="m")
    body.edit("rewire", "x", "w")
    assert_holds(body, {"m": "w w"}, y="m")


@pytest.mark.parametrize("body_of", [FunctionBody], indirect=True)  # a signature may not fetch what it feeds
def test_rewire_moves_a_result_from_one_argument_to_another(body_of):
    body = body_of("m Mul x x", y="m", z="x")
    body.edit("rewire", "x", "w")
    assert_holds(body, {"m": "w w"}, y="m", z="w")


@pytest.mark.parametrize(("new", "words"), [("u:1", "Cast"), ("u:2", "not an output"), ("^u", "not an output")])
def test_rewire_refuses_another_type_and_what_is_no_output(body_of, new, words):
    body = body_of("u Unique x", "a Neg w", y="a")
    with refused("ill_formed", words):
        body.edit("rewire", "a", new)


def test_remove_takes_control_edges_and_colocations(body_of):
    located = typed("b Neg x ^u ^n", _class={"list": {"s": [b"loc:@u"]}})
    body = body_of("u Unique x", "c Cast u:1", "n NoOp", located, y="b")
    body.edit("remove", "u", "c")
    assert_holds(body, {"n": "", "b": "x ^n"}, y="b")
    assert list(body.nodes()[1].attr) == ["T"]


def test_remove_refuses_a_node_that_is_read_or_returned(body_of):
    body = body_of("u Unique x", "c Cast u:1", y="c")
    with refused("dangling_fanout"):
        body.edit("remove", "u")
    with pytest.raises(gstore.MutationError):
        body.edit("remove", "c")
    assert body.graph.head == 1


def test_bypass_collapses_a_chain_and_forwards_its_controls(body_of):
    nodes = [typed("a Identity u:1 ^n", T=INT), typed("b Identity a", T=INT), "c Cast b", "z NoOp ^b"]
    body = body_of("n NoOp", "u Unique x", *nodes, y="c")
    body.edit("bypass", "b", "a")
    assert_holds(body, {"n": "", "u": "x", "c": "u:1 ^n", "z": "^u ^n"}, y="c")


def test_bypass_forwards_each_port_of_an_identity_n(body_of):
    body = body_of(*SPARSE, "n IdentityN s:3 w s:2", "a Mul n:2 n", "b Mul n:1 a", y="b")
    body.edit("bypass", "n")
    assert_holds(body, {"s": "i i x i", "a": "s:2 s:3", "b": "w a"}, y="b")


def test_bypass_does_not_take_a_second_output_for_the_first(body_of):
    body = body_of("u Unique x", "c Cast u:1", y="c")
    with refused("ill_formed", "output 1"):
        body.edit("bypass", "u")


def test_bypass_refuses_to_change_a_type(body_of):
    body = body_of("u Unique x", "c Cast u:1", "a Neg c", y="a")
    with refused("ill_formed", "turns int32 into float"):
        body.edit("bypass", "c")


def test_extract_keeps_regular_and_control_ancestors(body_of):
    body = body_of("n NoOp", "u Unique x ^n", "dead Neg u", "c Cast u:1", "later Neg c", y="c")
    report = body.edit("extract", ["c"])
    assert_holds(body, {"n": "", "u": "x ^n", "c": "u:1"}, y="c")
    assert {"dead", "later"} <= set(report.removed)


def test_extract_takes_a_flat_port_as_an_output(body_of):
    body = body_of(*SPARSE, "dead Neg s:2", y="s:3")
    body.edit("extract", ["s:3"])
    assert_holds(body, {"s": "i i x i"}, y="s:3")


def test_prune_bypasses_trivial_nodes_and_keeps_ports(body_of):
    nodes = [typed("same Identity u:1", T=INT), "c Cast same", "stop StopGradient s:3", "m Mul c stop", "dead Neg m"]
    body = body_of(*SPARSE, "u Unique w", *nodes, y="m")
    report = body.edit("prune", ["m"])
    assert_holds(body, {"s": "i i x i", "u": "w", "c": "u:1", "m": "c s:3"}, y="m")
    assert (report.removed, report.bypassed) == (("dead",), ("same", "stop"))


def test_prune_renumbers_the_ports_of_an_identity_n(body_of):
    body = body_of(*SPARSE, "a Neg w", "n IdentityN s:3 a s:2", "m Mul n:2 n", y="m")
    body.edit("prune", ["m"])
    assert_holds(body, {"s": "i i x i", "n": "s:3 s:2", "m": "n:1 n"}, y="m")


def test_sort_reorders_nodes_and_rewrites_none(body_of):
    body = body_of("m Mul c u", "c Cast u:1", "u Unique x ^n", "n NoOp", y="m")
    body.edit("sort")
    assert_holds(body, {"n": "", "u": "x ^n", "c": "u:1", "m": "c u"}, y="m")


def test_sort_refuses_a_cycle(body_of):
    body = body_of("a Neg x", "b Neg a", y="b")
    body.edit("set_fanin", "a", 0, "b", check=False)
    with refused("cycle"):
        body.edit("sort")


def test_replace_device_moves_only_what_matches(body_of):
    body = body_of(typed("u Unique x", "/device:GPU:0"), typed("c Cast u:1", "/device:CPU:1"), "a Neg c", y="a")
    assert body.edit("replace_device", "*GPU*", "/cpu:0") == 1
    assert [each.device for each in body.nodes()] == ["/cpu:0", "/device:CPU:1", ""]
    assert_holds(body, {"u": "x", "c": "u:1", "a": "c"}, y="a")


def test_a_new_op_keeps_the_flat_ports_of_its_readers(body_of):
    body = body_of("k Const", "u Unique x", "c Cast u:1", "m Mul c u", y="m", z="u")
    body.edit(
        "run",
        [{"do": "set_op", "node": "u", "op": "TopKV2"}, {"do": "set_fanin", "node": "u", "index": 1, "input": "k"}],
    )
    assert_holds(body, {"k": "", "u": "x k", "c": "u:1", "m": "c u"}, y="m", z="u")
