"""Changes that look like the noise of an export and are not, and noise that looks like a change."""

import numpy as np
import pytest
from bodies import typed
from calls import call, chain, function, model
from graphs import FLOAT, commit, floats, graph_def, node
from loaders import run_folder
from variable_models import handle, meta_graph_of, saver, write_model

import gstore
from gstore import proto

STRING = {"type": gstore.DType.STRING}
ONE = {"tensor": {"dtype": gstore.DType.FLOAT, "tensor_shape": {}, "float_val": [1]}}


def significant(memory, old, new):
    """Return the significant diff of two files as text. It must be the same in kind for the update between them."""
    shown = str(gstore.diff(old, new).significant)
    graph = memory.load(f"g{len(memory)}", old)
    graph.update(new)
    assert bool(graph.diff(1).significant) == bool(gstore.diff(new, old).significant) == bool(shown)
    return shown


def served(*nodes, functions=()):
    """Return a model whose signature gives the node y."""
    return model([typed(each) if isinstance(each, str) else each for each in nodes], *functions, serve="y:0")


def with_attrs(message, **attrs):
    for key, value in attrs.items():
        message.attr[key].CopyFrom(proto.AttrValue(**value))
    return message


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("x Placeholder, a Relu x, b Neg x, {} Identity a, {} Identity b", ("Identity", "Identity_1")),
        ("{0} Placeholder, {1} Placeholder, y Sub {0} {1}", ("x", "x_1")),
        ("x Placeholder, {0} Relu x, {1} Neg x, y Sub {0} {1}", ("hidden", "hidden_1")),
    ],
)
def test_names_that_change_places_in_a_graph_def(memory, template, names):
    old, new = (graph_def(*floats(*template.format(*order).split(", "))) for order in (names, names[::-1]))
    assert significant(memory, old, new)


def test_a_new_number_counts_for_the_inputs_and_outputs_of_a_graph_def(memory):
    def renumbered(x="x", a="a", y="y"):
        return graph_def(*floats(f"{x} Placeholder", f"{a} Relu {x}", f"{y} Neg {a}"))

    assert significant(memory, renumbered(), renumbered(x="x_1")) == "> x -> x_1"
    assert significant(memory, renumbered(), renumbered(y="y_1")) == "> y -> y_1"
    assert significant(memory, renumbered(), renumbered(a="a_1")) == ""


def test_calls_that_change_names_in_a_graph_def(memory):
    functions = [function(op.lower(), "a Placeholder", f"n {op} a", y="n") for op in ("Relu", "Neg")]

    def calling(first, second):
        nodes = [call(f"{first} x", "relu"), call(f"{second} x", "neg"), typed(f"y Sub {first} {second}")]
        return model(nodes, *functions).graph_def

    assert significant(memory, calling("call", "call_1"), calling("call_1", "call"))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("HashTableV2", {"key_dtype": STRING, "value_dtype": FLOAT}),
        ("VarHandleOp", {"dtype": FLOAT, "shape": {"shape": {}}}),
        ("FIFOQueueV2", {"component_types": {"list": {"type": [1]}}}),
    ],
)
def test_it_counts_which_resources_share_a_name_and_not_what_the_name_is(memory, op, attrs):
    def sharing(*names):
        resources = [node(f"r{at} {op}", shared_name={"s": name}, **attrs) for at, name in enumerate(names)]
        return served(*resources, "y Identity x ^r0 ^r1")

    assert "shared_name" in significant(memory, sharing(b"one", b"two"), sharing(b"one", b"one"))
    assert significant(memory, sharing(b"one", b"two"), sharing(b"three", b"one")) == ""
    assert significant(memory, sharing(b"", b"two"), sharing(b"", b"r0"))


def test_two_loops_that_come_to_share_a_frame(memory):
    def entering(*frames):
        enters = [typed(f"e{at} Enter x", frame_name={"s": frame}) for at, frame in enumerate(frames)]
        return served(*enters, "a Exit e0", "b Exit e1", "y Sub a b")

    assert "frame_name" in significant(memory, entering(b"while", b"while_1"), entering(b"while", b"while"))
    assert significant(memory, entering(b"while", b"while_1"), entering(b"while_2", b"while_3")) == ""


@pytest.mark.parametrize(
    ("attrs", "counts"),
    [
        ({"_XlaMustCompile": {"b": True}}, True),
        ({"_never_heard_of": {"i": 1}}, True),
        ({"config_proto": {"s": b"\x52\x02\x10\x01"}}, True),  # graph options
        ({"config_proto": {"s": b"\x10\x04"}}, False),  # a number of threads
        ({"_read_only_resource_inputs": {"list": {}}}, False),
        ({"_output_shapes": {"list": {"shape": [{"unknown_rank": True}]}}}, False),
    ],
)
def test_an_attribute_of_a_call_counts_unless_it_is_known_to_be_noise(memory, attrs, counts):
    relu = function("relu", "a Placeholder", "n Relu a", y="n")
    old, new = (served(with_attrs(call("y x", "relu"), **each), functions=[relu]) for each in ({}, attrs))
    assert bool(significant(memory, old, new)) == counts


def test_a_function_attribute_counts_also_between_two_function_views(memory):
    def graph(name, **attrs):
        relu = with_attrs(function("relu", "a Placeholder", "n Relu a", y="n"), **attrs)
        return memory.load(name, served(call("y x", "relu"), functions=[relu]))

    old, new = graph("old"), graph("new", _XlaMustCompile={"b": True})
    assert "_XlaMustCompile" in str(old.diff(None, new).significant)
    assert "_XlaMustCompile" in str(old.diff(old.view().functions["relu"], new.view().functions["relu"]).significant)


def test_a_node_that_nothing_runs_counts_only_if_it_keeps_the_model_from_loading(memory):
    plain = served("y Neg x")
    assert significant(memory, plain, served("y Neg x", "unused Relu x")) == ""
    assert "2 regular inputs" in significant(memory, plain, served("y Neg x", "unused Relu x x"))
    misfit = [node("one Const", dtype=FLOAT, value=ONE), typed("unused Pack one", N={"i": 1}, axis={"i": 1})]
    assert "Pack 'unused'" in significant(memory, plain, served("y Neg x", *misfit))
    assert significant(memory, plain, served("y Neg x", node("unused Mine x"))) == "* custom op 'Mine': added"


def restoring(folder, assignment="AssignVariableOp", array=None):
    weight = np.array(1, np.float32)
    arrays = {"key": weight if array is None else array}
    nodes = [handle("w", weight), node("y ReadVariableOp w", dtype=FLOAT)]
    signatures = {"serve": {"outputs": {"y": {"name": "y:0"}}}}
    meta_graph = meta_graph_of(*nodes, *saver({"w": "key"}, arrays), signature_def=signatures)
    [assign] = [each for each in meta_graph.graph_def.node if each.op == "AssignVariableOp"]
    assign.op = assignment
    return write_model(folder, meta_graph, arrays)


def test_what_the_saver_does_with_a_value_counts(memory, tmp_path):
    assert significant(memory, restoring(tmp_path / "a"), restoring(tmp_path / "b", "AssignSubVariableOp"))


def test_a_checkpoint_that_holds_another_type_than_the_variable_is_a_change(tmp_path):
    diff = gstore.diff(restoring(tmp_path / "a"), restoring(tmp_path / "b", array=np.array(b"text", object)))
    assert [variable.name for variable in diff.significant.variables] == ["w"]


@pytest.mark.slow
def test_a_large_graph_is_checked_too(memory):
    original = served(*floats(*(f"n{at} Neg x" for at in range(50_001))), "y Neg x")
    graph = memory.load("g", original)
    commit(graph, ("set_attr", "y", "_kernel", "other"))
    assert str(graph.diff(1).significant) == "* node 'y': differs in attr _kernel"
    other = memory.load("other", original)
    assert str(graph.diff(other).significant) == "* signature 'serve': node 'y' differs in attr _kernel"


@pytest.mark.parametrize(
    ("edits", "wanted"),
    [
        ([("set_attr", "m_1", "transpose_a", False)], ""),
        ([("set_attr", "m_1", "_XlaScope", "a")], ""),
        ([("rename", "m_1", "m_7")], ""),
        ([("remove_control", "y_1", "x"), ("add_control", "y_1", "x")], ""),
        ([("set_attr", "m_1", "_kernel", "a")], "* node 'm_1': differs in attr _kernel"),
        ([("rename", "y_1", "y_2")], "> y_1 -> y_2"),
        ([("rename", "v_1", "v_2")], "* node 'v_2': differs in its name"),
        ([("rename", "m_2", "m_3"), ("rename", "m_1", "m_2")], "* node 'm_2': differs in its name"),
    ],
)
def test_a_small_edit_of_a_large_graph_is_judged_without_reading_the_rest(memory, steps, monkeypatch, edits, wanted):
    monkeypatch.setattr("gstore.tf.state.NODES_QUICK_TO_READ", 100)

    def steps_among(count):
        nodes = floats("x Placeholder", "m_1 MatMul x x", "m_2 MatMul m_1 x", "y_1 Neg m_2 ^x ^v_1")
        table = node("v_1 HashTableV2", key_dtype=STRING, value_dtype=STRING)
        others = floats(*(f"n{at} Neg x" for at in range(count)))
        graph = memory.load(f"g{count}", graph_def(*nodes, table, *others))
        commit(graph, *edits)
        shown = []
        taken = steps(lambda: shown.append(str(graph.diff(1).significant)))
        assert shown == [wanted]
        return taken

    assert steps_among(5000) <= 1.2 * steps_among(200)


def passing_functions_on(depth):
    """Return a model like `chain(depth, 2)`, in which each function calls the one that its attribute names."""
    meta_graph = chain(depth, 2)
    for each in meta_graph.graph_def.library.function[1:]:
        each.signature.attr.add(name="inner", type="func", default_value=each.node_def[-1].attr["f"])
        for caller in each.node_def:
            caller.attr["f"].placeholder = "inner"
    return meta_graph


def test_calls_that_double_at_each_level_are_not_inlined_for_a_comparison(memory):
    old, new = chain(16, 2), chain(16, 2)
    new.graph_def.library.function[0].node_def[0].op = "Exp"
    graph = memory.load("g", old)
    graph.update(new)
    for diff in (graph.diff(1, 2), gstore.diff(old, new)):
        assert str(diff.significant) == "@ layer c\n~ n  (in function f0)\n    op: Neg -> Exp"
        assert "changed" in diff.significant.draw().dot
    renamed = chain(16, 2)
    renamed.graph_def.library.function[0].signature.output_arg[0].name = "z"
    renamed.graph_def.library.function[0].ret["z"] = renamed.graph_def.library.function[0].ret.pop("y")
    assert not gstore.diff(old, renamed).significant


def test_nor_are_calls_of_a_function_that_an_attribute_names(memory):
    old, new = passing_functions_on(16), passing_functions_on(16)
    new.graph_def.library.function[0].node_def[0].op = "Exp"
    assert "'f0'" in significant(memory, old, new)


def save_module(tf, folder, swap=False, factor=2.0, default=1.0, weight=1.0, arguments="a, b"):
    """Save a model with two tables of default names, and a method that no signature runs."""
    module = tf.Module()
    module.weight = tf.Variable(weight)
    tables = module.tables = [tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0) for _ in range(2)]
    for at, table in enumerate(tables):
        table.insert(["a"], [at + 1.0])
    first, second = tables[::-1] if swap else tables
    serve = tf.function(lambda x: {"y": first.lookup(x) * module.weight - second.lookup(x)}, autograph=False)
    methods = {"a, b": lambda a, b, c=default: a * factor - b, "b, a": lambda b, a, c=default: b * factor - a}
    module.encode = tf.function(methods[arguments], autograph=False)
    module.encode.get_concrete_function(*[tf.TensorSpec([])] * 2, 1.0)
    tf.saved_model.save(module, str(folder), serve.get_concrete_function(tf.TensorSpec([], tf.string, name="x")))
    return folder


def without_waiting_for_a_table(folder):
    """Change a saved model so that nothing waits for the node that restores one of its tables."""
    saved = proto.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    [restore] = [each for each in functions if "traced_restore" in each.signature.name]
    name = next(each.name for each in restore.node_def if each.op == "LookupTableImportV2")
    restore.signature.control_output.remove(name)
    del restore.control_ret[name]
    for each in restore.node_def:
        each.input[:] = [text for text in each.input if text != f"^{name}"]
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return folder


def test_swapped_tables_and_saved_methods(tf, memory, tmp_path, run):
    first = save_module(tf, tmp_path / "first")

    def shown(name, **changes):
        return significant(memory, first, save_module(tf, tmp_path / name, **changes))

    assert shown("again") == ""
    assert shown("swapped", swap=True)
    assert "method 'encode'" in shown("default", default=5.0)
    assert "method 'encode'" in shown("arguments", arguments="b, a")
    unrestored = without_waiting_for_a_table(save_module(tf, tmp_path / "unrestored"))
    assert "whether it runs" in significant(memory, first, unrestored)
    method, *_, variable = shown("both", factor=3.0, weight=2.0).splitlines()
    assert method.startswith("* method 'encode': node 'mul/y'") and variable.startswith("~ variable")
    run("diff first again --exit-code")
    assert "method 'encode'" in run("diff first default --exit-code", 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("training", [False, True])
def test_a_seed_counts_exactly_if_a_result_depends_on_it(tf, tmp_path, training):
    keras = pytest.importorskip("keras")
    for seed in (1, 2):
        x = keras.Input((1, 16), name="x")
        # This layer reads and advances its seed even when it is not training.
        layer = keras.layers.SimpleRNN(1, None, dropout=0.5, seed=seed)
        keras_model = keras.Model(x, {"y": layer(x, training=training)})
        keras_model.set_weights([np.arange(each.size).reshape(each.shape) for each in keras_model.get_weights()])
        keras_model.export(tmp_path / str(seed), verbose=False)
    feeds = {"x": np.ones((1, 1, 16), np.float32)}
    first, second = (run_folder(tmp_path / name, feeds)["y"] for name in "12")
    assert (first != second) == training
    diff = gstore.diff(tmp_path / "1", tmp_path / "2").significant
    assert bool(diff) == training == ("seed_generator_state" in str(diff))
