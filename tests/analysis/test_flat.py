"""The flat view of a signature: inlining calls, naming nodes, keeping effects in order, and drawing layers."""

import pickle
import random
import re
from itertools import pairwise

import pytest
from calls import RELU, call, chain, function, model
from graphs import FLOAT, INT, ROOT, commit, floats, inputs, loop, meta_graph, node, refused

from gstore import Origin, proto

MONDAY = ROOT / "examples/monday"


def test_a_keras_export_shows_its_layers_and_no_pass_through_nodes(store):
    view = store.load("g", MONDAY).view()
    flat = view.flatten()
    assert not view.find(op="MatMul")
    assert [each.name for each in flat.find(op="MatMul")] == ["flowers/embed/MatMul", "flowers/head/MatMul"]
    assert not {"StatefulPartitionedCall", "Identity", "NoOp", "SaveV2"} & set(flat.summary().ops)
    assert flat.summary().control_edges == 0
    assert flat.check() == []
    assert flat.signature_defs["serving_default"].outputs["output_0"].name == "flowers/head/Softmax:0"
    assert flat.path("serving_default_image", "flowers/head/Softmax")[1] == "flowers/conv/convolution"
    assert flat["conv/kernel"].origin == Origin("", "conv/kernel") == view["conv/kernel"].origin
    assert list(flat.variables) == list(view.variables)
    for each in flat.values():
        function, name = each.origin
        assert (view.functions[function] if function else view)[name].op == each.op


def test_a_flat_view_is_a_value_that_can_be_exported_pickled_and_compared(store, tmp_path):
    graph = store.load("g", MONDAY)
    flat = graph.view().flatten()
    assert flat == graph.view().flatten("serving_default") == flat.flatten() == pickle.loads(pickle.dumps(flat))
    assert flat not in (graph.view(), graph.view().flatten("serve"))
    flat.export(tmp_path / "flat.pb", format="graphdef")
    assert inputs(store.load("flat", tmp_path / "flat.pb").view()) == inputs(flat)

    with graph.mutate(base=flat) as m:
        m.function("@serving_default").set_op(flat["flowers/relu/Relu"], "Elu")
        m.apply()
        assert m.view.flatten()["flowers/relu/Relu"].op == "Elu"
        m.function("@serving_default").set_op("flowers/relu/Relu", "Selu")
        m.apply()
        assert m.view.flatten()["flowers/relu/Relu"].op == "Selu"
    assert [each.name for each in graph.diff(flat, graph.view().flatten()).nodes] == ["flowers/relu/Relu"]
    assert flat["flowers/relu/Relu"].op == "Relu"


def test_a_name_gets_its_call_path_only_if_another_node_has_it(memory):
    twice = function("twice", "a Placeholder", call("one a", "relu_7"), call("two one", "relu_7"), "n Neg two", y="n")
    nodes = [*floats("outer/one/act Neg x"), call("outer outer/one/act", "twice")]
    flat = memory.load("g", model(nodes, twice, RELU, serve="outer:0")).view().flatten()
    assert inputs(flat) == {
        "x": "",
        "outer/one/act": "x",
        "outer/one/act_1": "outer/one/act",
        "outer/two/act": "outer/one/act_1",
        "n": "outer/two/act",
    }
    assert flat["outer/one/act_1"].origin == flat["outer/two/act"].origin == ("relu_7", "act")


def test_ports_lists_and_attributes_are_bound(memory):
    generic = proto.FunctionDef(
        signature={
            "name": "generic",
            "input_arg": [{"name": "parts", "type_attr": "T", "number_attr": "N"}],
            "output_arg": [{"name": "ids", **INT}, {"name": "halves", "type_attr": "T", "number_attr": "N"}],
            "attr": [{"name": "T", "type": "type"}, {"name": "N", "type": "int", "default_value": {"i": 2}}],
        },
        node_def=[
            node("sum AddN parts", T={"placeholder": "T"}, N={"placeholder": "N"}),
            node(
                "unique Unique sum:sum:0", T={"placeholder": "T"}, _class={"list": {"s": [b"loc:@sum", b"loc:@parts"]}}
            ),
            node("cut Unpack parts:1", T={"placeholder": "T"}, num={"placeholder": "N"}),
        ],
        ret={"ids": "unique:idx:0", "halves": "cut:output"},
    )
    nodes = [*floats("sum Neg x"), node("c generic x sum", T=FLOAT), node("end IdentityN c:2 c:0")]
    flat = memory.load("g", model(nodes, generic, serve="end:0")).view().flatten()
    assert inputs(flat) == {
        "x": "",
        "sum": "x",
        "c/sum": "x sum",
        "unique": "c/sum",
        "cut": "sum",
        "end": "cut:1 unique:1",
    }
    assert dict(flat["c/sum"].attrs) == {"N": 2, "T": 1}
    assert flat["unique"].attrs["_class"] == [b"loc:@c/sum"]


def test_effects_stay_in_order_and_control_edges_on_mere_reads_are_dropped(memory):
    def with_update(update):
        body = proto.FunctionDef(
            signature={
                "name": "step",
                "input_arg": [{"name": "a", **FLOAT}, {"name": "v", "type": 20}],
                "output_arg": [{"name": "y", **FLOAT}],
                "control_output": ["gather"],
            },
            node_def=[
                node("read ReadVariableOp v", dtype=FLOAT),
                *update,
                node(f"gather NoOp ^read {' '.join('^' + each.name for each in update)}"),
                node("out Identity read:value:0 ^gather", T=FLOAT),
            ],
            ret={"y": "out:output:0"},
            control_ret={"gather": "gather"},
        )
        nodes = [node("v VarHandleOp", dtype=FLOAT), "a step x v", "b step x v ^a", *floats("y Neg b")]
        return inputs(memory.load(f"g{len(update)}", model(nodes, body, serve="y:0")).view().flatten())

    assert with_update([]) == {"x": "", "v": "", "read": "v", "y": "read"}
    assert with_update([node("add AssignAddVariableOp v a ^read", dtype=FLOAT)]) == {
        "x": "",
        "v": "",
        "a/read": "v",
        "a/add": "v x ^a/read",
        "b/read": "v ^a/read ^a/add",
        "b/add": "v x ^b/read ^a/read ^a/add",
        "y": "b/read ^b/add ^a/read ^a/add",
    }


def test_an_effect_that_nothing_waits_for_is_still_seen(memory):
    sneaky = function("f", "a Placeholder", node("py PyFunc a"), "unused Neg a", y="a")
    flat = memory.load("g", model([call("c x", "f")], sneaky, serve="c:0")).view().flatten()
    assert inputs(flat) == {"x": "", "py": "x"}
    assert flat.signature_defs["serve"].outputs["y"].name == "x:0"


def test_a_constant_in_a_call_stays_in_its_loop(memory):
    scale = function("scale", "a Placeholder", node("k Const", dtype=FLOAT), "product Mul a k", y="product")
    nodes = [*loop("l", "x", body="c"), call("c l/switch:1", "scale")]
    flat = memory.load("g", model(nodes, scale, serve="l/exit:0")).view().flatten()
    assert (flat["k"].inputs, flat["a"].op, flat["a"].inputs) == (("^a",), "Identity", ("l/switch:1",))
    assert flat.frames()["k"].name == "l"


def test_flatten_takes_the_named_or_only_signature_or_else_all_but_the_saver(memory):
    nodes = floats("a Neg x", "b Relu x")
    view = memory.load("two", model(nodes, first="a:0", second="b:0")).view()
    assert list(view.flatten("second")) == ["x", "b"]
    with refused("no_signature", "'first', 'second'", "signature="):
        view.flatten()
    with refused("no_signature", "did you mean 'second'"):
        view.flatten("secnd")
    only = model(nodes, first="a:0", __saved_model_init_op="b")
    assert list(memory.load("only", only).view().flatten()) == ["x", "a"]
    assert list(memory.load("none", model(nodes)).view().flatten()) == ["x", "a", "b"]

    unsigned = meta_graph()
    unsigned.ClearField("signature_def")
    view = memory.load("saver", unsigned).view()
    assert set(view) - set(view.flatten()) == {"save"}


def test_branches_stay_single_nodes_with_their_bodies(memory):
    branches = {"then_branch": {"func": {"name": "relu_7"}}, "else_branch": {"func": {"name": "relu_7"}}}
    choose = function(
        "choose", "a Placeholder", node("cond If a a", Tout={"list": {"type": [1]}}, **branches), y="cond"
    )
    view = memory.load("g", model([call("c x", "choose")], choose, RELU, function("idle"), serve="c:0")).view()
    flat = view.flatten()
    assert (list(flat), list(flat.functions)) == (["x", "cond"], ["relu_7"])
    assert [each.origin for each in flat.find(op="Relu", all_functions=True)] == [("relu_7", "act")]
    assert [each.signature.name for each in flat.to_graph_def().library.function] == ["relu_7"]
    assert not view.find(op="_Arg", all_functions=True)


def test_a_function_can_be_flattened_too(memory):
    outer = function("outer", "a Placeholder", call("c a", "relu_7"), y="c")
    body = memory.load("g", model([], outer, RELU)).view().functions["outer"]
    assert inputs(body.flatten()) == {"a": "", "act": "a", "return:y": "act"}
    with refused("no_signature"):
        body.flatten("serve")


@pytest.mark.slow
def test_calls_may_nest_deeper_than_python_recurses(memory):
    assert inputs(memory.load("g", chain(1100, 1)).view().flatten()) == {"x": "", "n": "x"}


def test_an_explosion_of_calls_and_recursion_are_refused(memory):
    with refused("limit", "1,000,000 nodes"):
        memory.load("doubling", chain(60, 2)).view().flatten()
    ping = function("ping", "a Placeholder", call("c a", "pong"), y="c")
    pong = function("pong", "a Placeholder", call("c a", "ping"), y="c")
    with refused("recursion", "'ping'", "'pong'"):
        memory.load("recursive", model([call("c x", "ping")], ping, pong, serve="c:0")).view().flatten()


@pytest.mark.parametrize(
    ("nodes", "output", "kind"),
    [
        ([call("c x", "absent")], "c:0", "missing_function"),
        ([call("c x x", "relu_7")], "c:0", "wrong_input_count"),
        ([call("c x", "relu_7")], "c:3", "bad_output_index"),
        ([call("c x", "relu_7")], "gone:0", "stale_reference"),
        ([call("c x", "odd")], "c:0", "unknown_op"),
        ([call("c d", "same"), call("d c", "same")], "c:0", "cycle"),
    ],
)
def test_a_call_that_cannot_be_inlined_names_its_fault(memory, nodes, output, kind):
    odd = function("odd", "a Placeholder", "mine MyOp a", y="mine")
    same = function("same", "a Placeholder", y="a")
    with refused(kind):
        memory.load("g", model(nodes, RELU, odd, same, serve=output)).view().flatten()


def test_a_function_can_be_named_by_its_signature_or_without_its_number(memory):
    graph = memory.load("g", MONDAY)
    functions = graph.view().functions
    [name] = [each for each in functions if functions[each].find(op="MatMul")]
    assert functions["@serve"] == functions["@serving_default"] == functions["__inference___call__"] == functions[name]
    assert "@serve" not in functions
    with refused("no_function", "could mean any of"):
        functions["__inference_signature_wrapper___call__"]
    with refused("no_signature"):
        functions["@other"]

    with graph.mutate() as m:
        m.run([{"do": "set_op", "function": "@serve", "node": "flowers/relu/Relu", "op": "Elu"}])
    assert graph.revision().edits[0]["function"] == name
    assert graph.blame("flowers/relu/Relu", function="@serve")["op"].revision.number == 2
    assert len(graph.log("flowers/relu/Relu", function="__inference___call__")) == 2


def test_the_error_for_a_missing_node_names_the_body_that_has_it(memory):
    graph = memory.load("g", MONDAY)
    name = "flowers/relu/Relu"
    with refused("no_node", "view.flatten('serving_default')", "view.functions['@serving_default']"):
        graph.view().ancestors(name)
    with refused("no_node", "m.function('@serving_default')"):
        commit(graph, ("set_op", name, "Elu"))
    with refused("no_node", "function='@serving_default'"):
        graph.blame(name)
    with refused("no_node", "there is in the main graph"):
        graph.view().flatten()["saver_filename"]


def arrows(picture):
    titles = dict(re.findall(r'^(n\d+) \[label="([^"\\]*)', picture.dot, re.MULTILINE))
    return {(titles[source], titles[target]) for source, target in re.findall(r"(n\d+) -> (n\d+)", picture.dot)}


def test_a_model_is_drawn_as_its_layers(memory):
    layers = ["serving_default_image", "conv", "norm", "relu", "pool", "embed", "head"]
    assert arrows(memory.load("g", MONDAY).view().flatten().draw()) == set(pairwise(layers))


def test_a_scope_that_is_left_and_entered_again_is_drawn_in_stages(quick):
    view = quick(
        "a/in", "a/k", "b/one NoOp a/in", "b/two NoOp b/one", "a/out NoOp b/two a/k", "a/end NoOp a/out"
    ).view()
    assert arrows(view.draw(depth=1)) == {("a/in", "b"), ("b", "a (2 of 2)")}


@pytest.mark.parametrize(("seed", "size"), [(1, 30), (2, 60), (3, 200), (4, 1500)])
def test_folding_never_draws_a_cycle_that_the_graph_lacks(quick, seed, size):
    import networkx

    dice = random.Random(seed)
    names = [f"s{dice.randrange(6)}/n{number}" for number in range(size)]
    specs = [f"{name} NoOp {' '.join(dice.sample(names[:at][-4:], min(at, 2)))}" for at, name in enumerate(names)]
    view = quick(*specs).view()
    for picture in (view.draw(depth=1), view.flatten().draw()):
        assert networkx.is_directed_acyclic_graph(networkx.DiGraph(arrows(picture)))
