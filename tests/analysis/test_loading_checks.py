"""`check` finds the variables and names that stop a loader. TensorFlow is the judge."""

from importlib.util import find_spec

import numpy as np
import pytest
from graphs import commit, refused
from loaders import assert_same, run_folder, run_graph, save_function

from gstore import proto

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
FEEDS = {"x": np.float32([3])}


def findings(graph):
    """Return the kind, severity and nodes of each finding."""
    return [(fault.kind, fault.severity, fault.nodes) for fault in graph.view().check()]


def save_with_local_variable(folder, *, is_read, is_initialized):
    """Save a TensorFlow 1 model with the saved variable `w`, and the variable `local` that its saver leaves out."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1], "x")
        saved = v1.Variable([2.0], name="w")
        local = v1.Variable([5.0], name="local", collections=[v1.GraphKeys.LOCAL_VARIABLES], trainable=False)
        tf.identity(local, "local_value")
        y = tf.multiply(x, local if is_read else saved, "y")
        session.run(saved.initializer)
        init_op = tf.group(local.initializer, name="start") if is_initialized else None
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y}, init_op)
    return folder


def test_a_variable_that_nothing_sets_is_an_error(memory, tmp_path):
    folder = save_with_local_variable(tmp_path / "in", is_read=True, is_initialized=False)
    with pytest.raises(tf.errors.FailedPreconditionError), tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        session.run("y:0", {"x:0": [3]})
    assert findings(memory.load("g", folder)) == [("unrestored_variable", "error", ("local",))]


def test_an_edit_may_not_leave_a_variable_without_a_value(memory, tmp_path):
    unread = memory.load("unread", save_with_local_variable(tmp_path / "a", is_read=False, is_initialized=False))
    initialized = memory.load("set", save_with_local_variable(tmp_path / "b", is_read=True, is_initialized=True))
    assert findings(unread) == findings(initialized) == []
    with refused("unrestored_variable", "'local'"):
        commit(unread, ("set_fanin", "y", 1, "local_value"))
    with refused("unrestored_variable", "'local'"):
        commit(unread, ("add_output", "local", "local_value"))
    with refused("unrestored_variable", "'local'"):
        commit(initialized, ("remove_control", "start", "local/Assign"))
    for run_at_load in ("start", "save/restore_all"):
        with refused("unfed_placeholder", "loading the model"):
            commit(initialized, ("add_control", run_at_load, "x"))


def test_a_node_may_not_take_the_name_of_an_inlined_one(memory, tmp_path):
    """TensorFlow cannot be asked here, since such a name aborts its process."""
    inner = tf.function(lambda x: tf.negative(x, "minus"), autograph=False)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1], "x")
        y = tf.abs(tf.function(lambda value: inner(value), autograph=False)(x), "y")
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": y})
    graph = memory.load("g", tmp_path / "in")
    for name in ("PartitionedCall/Identity", "PartitionedCall/PartitionedCall/minus"):
        with refused("inlined_name", name):
            commit(graph, ("rename", "y", name))
    commit(graph, ("rename", "y", "PartitionedCall/other"))
    assert_same(run_graph(graph, FEEDS), {"y": [3.0]})

    [outer] = [name for name, body in graph.view().functions.items() if "PartitionedCall" in body]
    with refused("inlined_name", "PartitionedCall/other"), graph.mutate() as m:
        m.function(outer).rename("Identity", "other")


def test_a_function_must_import_with_its_shapes_arguments_and_names(memory, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        y = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.multiply(x, [1.0, 2.0, 3.0], "product"), lambda: -x)
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": y})
    graph = memory.load("g", tmp_path / "in")
    functions = graph.view().functions.items()
    [(branch, product)] = [(name, each) for name, body in functions for each in body.values() if each.op == "Mul"]
    edits = {
        "shape_mismatch": lambda m: m.set_shape("x", [None, 4]),
        "bad_output_index": lambda m: m.function(branch).set_fanin(product.name, 0, f"{product.inputs[0]}:7"),
        "bad_name": lambda m: m.function(branch).rename(product.name, "_product"),
    }
    for kind, edit in edits.items():
        with refused(kind, "product"), graph.mutate() as m:
            edit(m)
        unchecked = graph.fork(kind)
        with unchecked.mutate(check=False) as m:
            edit(m)
        unchecked.view().export(tmp_path / kind)
        with pytest.raises((ValueError, KeyError)):
            tf.saved_model.load(str(tmp_path / kind))


@pytest.mark.skipif(bool(find_spec("tf_keras")), reason="Keras 2 can rebuild an optimizer")
def test_an_optimizers_slots_are_warned_of_until_a_freeze(memory, tmp_path):
    optimizer = tf.Module()
    optimizer.moment = tf.Variable([0.0])
    folder = save_function(tmp_path, lambda m, x: {"y": x * m.w}, ("x", [1]), w=np.float32([2]), optimizer=optimizer)
    message = proto.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    objects = message.meta_graphs[0].object_graph_def.nodes
    ids = {child.local_name: child.node_id for child in objects[0].children}
    saved = objects[ids["optimizer"]]
    moment = saved.children.pop()
    saved.slot_variables.add(original_variable_node_id=ids["w"], slot_name="m", slot_variable_node_id=moment.node_id)
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(AttributeError, match="add_slot"):
        run_folder(folder, FEEDS)

    graph = memory.load("g", folder)
    assert findings(graph) == [("optimizer_slots", "warning", ())]
    commit(graph, ("freeze",))
    assert findings(graph) == []
    assert_same(run_graph(graph, FEEDS), {"y": [6.0]})


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: tf.cond(tf.constant(1, name="selector") > 0, lambda: x * 2, lambda: -x),
        lambda x: tf.switch_case(tf.constant(1, name="selector"), [lambda: x * 2, lambda: -x]),
    ],
)
def test_a_branch_cannot_be_selected_by_several_values(memory, tmp_path, branch):
    graph = memory.load("g", save_function(tmp_path / "in", lambda _, x: {"y": branch(x)}, ("x", [1])))
    [selector] = graph.view().find("selector", all_functions=True)
    with refused("shape_mismatch", "must be a scalar, and is [2]"), graph.mutate() as m:
        m.function(selector.origin.function).set_attr("selector", "value", [1, 0])
