"""`Node.weights` and `Layer.variables`: what a node or a layer reads."""

import numpy as np
import pytest
from calls import call, function, model
from graphs import commit, floats
from loaders import MONDAY, save_function
from variable_models import stored_twice

import gstore


def read_by(view, op="MatMul"):
    """Return the names of the weights of each node with this op, in the view and its functions."""
    return sorted([weight.name for weight in node.weights] for node in view.find(op=op, all_functions=True))


def test_a_product_leads_to_its_kernel_in_every_kind_of_view(store):
    view = store.load("net", MONDAY).view()
    served = view.functions["@serving_default"]
    for each in (view.flatten(), served, served.flatten()):
        assert each["flowers/head/MatMul"].weights == (view.variables["head/kernel"],)
        assert each["flowers/head/Softmax"].weights == ()
    calls = view.find(op="StatefulPartitionedCall")
    assert any(set(each.weights) == set(view.variables.values()) for each in calls)


@pytest.mark.parametrize(
    ("edits", "names"),
    [
        ([], ["head/kernel"]),
        ([("quantize", "float16", 1)], ["head/kernel/quantized"]),
        ([("quantize", "int8", 1)], ["head/kernel/quantized", "head/kernel/scale"]),
    ],
)
def test_a_frozen_model_gives_the_constants_that_hold_the_values(memory, edits, names):
    graph = memory.load("net", MONDAY)
    kernel = graph.view().variables["head/kernel"].numpy()
    commit(graph, ("freeze",), *edits)
    weights = graph.view()["flowers/head/MatMul"].weights
    assert weights == tuple(graph.view()[name] for name in names)
    factors = [np.asarray(each.attrs["value"], np.float32) for each in weights]
    np.testing.assert_allclose(np.prod(np.broadcast_arrays(*factors), axis=0), kernel, atol=0.01)


def test_only_the_values_are_followed_and_nothing_that_is_computed(quick):
    sources = ["x Placeholder", "w Const", "b Const", "sizes Const", "waited Const"]
    passing = ["both IdentityN x w", "cast Cast both:1", "flat Reshape cast sizes", "doubled Mul b b"]
    view = quick(*sources, *passing, "y AddN b both flat flat doubled ^waited").view()
    assert [each.name for each in view["y"].weights] == ["b", "w"]
    assert view["w"].weights == ()


def test_an_argument_stands_for_what_each_caller_passes(memory):
    product = function("product", "a Placeholder", "b Placeholder", "m Mul a b", y="m")
    nodes = [*floats("v Const", "w Const"), call("first x v", "product"), call("second first w", "product")]
    view = memory.load("net", model(nodes, product, serve="second:0")).view()
    assert view.functions["product"]["m"].weights == (view["v"], view["w"])
    assert read_by(view.flatten(), "Mul") == [["v"], ["w"]]


def test_a_function_that_calls_itself_ends_the_walk(memory):
    again = function("again", "a Placeholder", "n Neg a", call("c a", "again"), y="c")
    view = memory.load("net", model([*floats("w Const"), call("c w", "again")], again)).view()
    assert read_by(view, "Neg") == [["w"]]


def test_both_copies_of_a_weight_that_is_stored_twice_are_one_variable(memory, tmp_path):
    view = memory.load("net", stored_twice(tmp_path / "m", np.ones((2, 2), "f"), np.ones(2, "f"))).view()
    assert view["call"].weights == tuple(view.variables.values())


def test_loops_branches_and_methods_that_no_signature_calls(tf, memory, tmp_path):
    def compute(module, x):
        module.unserved.get_concrete_function()
        _, state = tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h @ module.step), (0, tf.ones([3, 3])))
        return {"y": tf.cond(x[0, 0] > 0, lambda: x @ module.branch, lambda: x + state)}

    spare = tf.Variable(np.eye(3, dtype="f"), name="spare")
    members = {"step": np.eye(3, dtype="f"), "branch": np.eye(3, dtype="f"), "spare": spare}
    unserved = tf.function(lambda x: x @ spare, [tf.TensorSpec([3, 3])], autograph=False)
    graph = memory.load("net", save_function(tmp_path / "m", compute, ("x", [3, 3]), unserved=unserved, **members))
    assert read_by(graph.view()) == [["branch"], ["spare"], ["step"]]
    assert read_by(graph.view().flatten()) == [["branch"], ["step"]]
    commit(graph, ("freeze",))
    assert read_by(graph.view()) == [["branch"], ["step"]]  # and not the loop's first state, which is a constant too


def test_the_weights_follow_an_open_mutation(quick):
    with quick(*floats("v Const", "w Const", "read Identity v", "y Neg read")).mutate(check=False) as m:
        assert read_by(m.view, "Neg") == [["v"]]
        m.rename("v", "kernel")
        assert read_by(m.view, "Neg") == [["kernel"]]


def test_a_layer_names_its_variables_until_it_is_frozen(memory):
    graph = memory.load("net", MONDAY)
    view = graph.view()
    for layers in (view.layers(), view.functions["@serving_default"].layers()):
        assert layers[-1].variables == ("head/kernel", "head/bias")
        assert all(sum(view.variables[name].size for name in each.variables) == each.parameters for each in layers)
    commit(graph, ("freeze",))
    assert {each.variables for each in graph.view().layers()} == {()}


def test_a_shared_variable_is_in_each_layer_that_reads_it(tf, v1, memory):
    with tf.Graph().as_default() as built:
        table = v1.get_variable("table", [4, 3], use_resource=False)
        with tf.name_scope("encode"):
            hidden = tf.nn.relu(v1.placeholder(tf.float32, [None, 4]) @ table)
        with tf.name_scope("decode"):
            tf.nn.relu(hidden @ tf.transpose(table))
    view = memory.load("net", gstore.proto.GraphDef.FromString(built.as_graph_def().SerializeToString())).view()
    assert read_by(view) == [["table"], ["table"]]
    variables = {each.name: each.variables for each in view.layers(depth=1)}
    assert variables["encode"] == variables["decode"] == ("table",)
