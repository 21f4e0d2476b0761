"""Finding a model's variables, reading them, listing them in SQL, and checking them."""

import gzip
import pickle
import shutil

import numpy as np
import pytest
from graphs import commit, commit_unchecked, meta_graph, node, refused
from released import FIXTURES
from variable_models import (
    KERAS,
    OBJECTS_KEY,
    VALUE,
    first_generation,
    handle,
    meta_graph_of,
    saver,
    stored_twice,
    write_checkpoint,
    write_model,
)

import gstore
from gstore import DType, Shape

KERNEL = np.arange(6, dtype=np.float32).reshape(2, 3)
BIAS = np.float32([1, 2, 3])
LISTING = "SELECT name, key, dtype, shape, size, trainable FROM v_variables WHERE graph = 'g' ORDER BY name"


@pytest.fixture
def model(tmp_path):
    return first_generation(tmp_path / "model", kernel=KERNEL, bias=BIAS)


def findings(view):
    return [(fault.kind, fault.subject) for fault in view.check()]


def test_a_keras_export_shows_its_weights_by_their_names(store):
    view = store.load("g", KERAS).view()
    assert list(view.variables)[-4:] == ["embed/kernel", "embed/bias", "head/kernel", "head/bias"]
    kernel = view.variables["conv/kernel"]
    assert (kernel.key, kernel.dtype, kernel.shape) == ("variables/0" + VALUE, DType.FLOAT, Shape([3, 3, 3, 8]))
    assert (kernel.trainable, kernel.size, kernel.nbytes) == (True, 216, 864)
    assert [view[name].op for name in kernel.nodes] == ["VarHandleOp"]
    assert view.variables[kernel.key] == view.variables[kernel.nodes[0]] == kernel
    assert np.array_equal(pickle.loads(pickle.dumps(kernel)), kernel)
    assert view.variables[OBJECTS_KEY].dtype == DType.STRING
    assert view.check() == []
    with refused("no_variable", "did you mean 'conv/kernel'"):
        view.variables["conv/kernal"]


def test_a_handle_has_the_key_that_the_saver_restores_it_from(memory, tmp_path):
    arrays = {"a": KERNEL, "b": KERNEL + 1}
    nodes = [handle("a", KERNEL), handle("b", KERNEL), handle("local", BIAS), *saver({"a": "b", "b": "a"}, arrays)]
    variables = memory.load("g", write_model(tmp_path, meta_graph_of(*nodes), arrays)).view().variables
    assert {name: each.key for name, each in variables.items()} == {"a": "b", "b": "a"}
    assert np.array_equal(variables["a"], KERNEL + 1)
    with refused("no_value", "no saver restores it"):
        variables["local"].numpy()


def test_the_slices_of_a_partitioned_variable_are_one_variable(memory, tmp_path):
    restoring = saver({"p0": "table", "p1": "table"}, {"table": KERNEL}, ["2 3 0,1:0,3", "2 3 1,1:0,3"])
    nodes = [handle("p0", KERNEL[:1]), handle("p1", KERNEL[1:]), *restoring]
    view = memory.load("g", write_model(tmp_path, meta_graph_of(*nodes), {"table": KERNEL})).view()
    [table] = view.variables.values()
    assert (table.name, table.shape, table.nodes) == ("table", Shape([2, 3]), ("p0", "p1"))
    assert view.variables["p1"] == table
    assert view.check() == []


def test_two_copies_of_a_variable_are_matched_by_position_and_count_once(memory, tmp_path):
    view = memory.load("g", stored_twice(tmp_path, BIAS * 2, BIAS)).view()
    assert {name: each.nodes for name, each in view.variables.items()} == {
        "variables/0": ("d", "a"),
        "variables/1": ("c", "b"),
    }
    assert view.variables["_all_variables/1" + VALUE].name == "variables/0"
    assert view.check() == []


def test_copies_that_differ_are_a_warning(memory, tmp_path):
    [fault] = memory.load("g", stored_twice(tmp_path, KERNEL, BIAS, second_bias=-BIAS)).view().check()
    assert (fault.kind, fault.severity, fault.nodes) == ("unequal_copies", "warning", ("c", "b"))


def test_a_meta_graph_without_a_checkpoint_has_variables_without_values(memory, model):
    memory.load("g", model).view().export(model / "out.meta", format="metagraph")
    view = memory.load("meta", (model / "out.meta").read_bytes()).view()
    assert (view.variables["kernel"].key, view.variables["kernel"].nbytes, view.check()) == ("KERNEL", 24, [])
    with refused("no_value", "there is no checkpoint", "checkpoint="):
        np.asarray(view.variables["kernel"])


def test_a_model_without_its_checkpoint_keeps_its_names_and_keys_and_fails_the_check(memory, tmp_path):
    shutil.copy(KERAS / "saved_model.pb", tmp_path)
    bare, whole = memory.load("bare", tmp_path).view(), memory.load("whole", KERAS).view()
    described = [[(each.name, each.key, each.nodes) for each in view.variables.values()] for view in (bare, whole)]
    assert described[0] == described[1]
    assert findings(bare) == [("missing_checkpoint", "")]


def test_a_cycle_or_a_recursive_call_in_a_saver_ends(memory):
    cycle = ["a Identity b", "b Identity a", "set AssignVariableOp v a", "save/all again ^set"]
    message = meta_graph_of(handle("v", BIAS), *cycle)
    message.graph_def.library.function.add(signature={"name": "again"}, node_def=[node("inner again")])
    assert memory.load("g", message).view().variables["v"].key is None


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32([1, np.nan, -np.inf, 4, np.inf]), (1, 4, 2.5, 1, 2)),
        (np.full(3_000_000, 60_000, np.float16), (60_000, 60_000, 60_000, 0, 0)),
        (np.int64([2**62 + 1, 2**62 + 3]), (2**62 + 1, 2**62 + 3, 2.0**62, 0, 0)),
        (np.array([True, False]), (0, 1, 0.5, 0, 0)),
        (np.complex64([1j, np.nan]), (None, None, None, 1, 0)),
        (np.array([b"a"], object), (None, None, None, 0, 0)),
        (np.zeros((0, 2), np.float32), (None, None, None, 0, 0)),
    ],
)
def test_statistics_summarise_a_variables_values(memory, tmp_path, array, expected):
    variable = memory.load("g", first_generation(tmp_path, v=array)).view().variables["v"]
    assert variable.statistics() == gstore.Statistics(*expected)


@pytest.mark.parametrize(
    ("arrays", "kind", "words"),
    [
        ({"BIAS": BIAS}, "missing_variable", "lacks the variable 'kernel'"),
        ({"BIAS": BIAS, "KERNEL": KERNEL.T}, "variable_mismatch", "float[2,3] in the graph, and float[3,2] in"),
        ({"BIAS": BIAS, "KERNEL": np.float64(KERNEL)}, "variable_mismatch", "and double[2,3] in"),
    ],
)
def test_check_finds_a_variable_that_cannot_be_restored_and_a_new_value_mends_it(memory, model, arrays, kind, words):
    write_checkpoint(model, arrays)
    graph = memory.load("g", model)
    [fault] = graph.view().check()
    assert (fault.kind, fault.severity, fault.nodes) == (kind, "error", ("kernel",))
    assert words in fault.message
    assert commit(graph, ("set_variable", "bias", -BIAS), check=True).warnings == []
    commit(graph, ("set_variable", "kernel", KERNEL))
    assert graph.view().check() == []


def test_a_key_that_the_saver_reads_for_no_variable_is_needed_too(memory, model):
    write_checkpoint(model, {"KERNEL": KERNEL})
    graph = memory.load("g", model)
    commit(graph, ("remove", "save/assign1", "bias"))
    assert findings(graph.view()) == [("missing_variable", "BIAS")]


def test_only_a_full_check_reads_the_values(memory, model, statements):
    shard = model / "variables/variables.data-00000-of-00001"
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    graph = memory.load("g", model, repair=True)
    assert findings(graph.view()) == [("bad_checkpoint", "KERNEL")]
    statements.clear()
    commit(graph, ("rename", "y", "z"), check=True)
    read = [cell for ran in statements for row in ran.rows for cell in row if isinstance(cell, bytes)]
    assert read
    assert not any(KERNEL.tobytes()[:-1] in data for data in read)


def test_a_damaged_index_is_one_finding(memory, model):
    (model / "variables/variables.index").write_bytes(b"junk")
    view = memory.load("g", model, repair=True).view()
    assert findings(view) == [("bad_checkpoint", "variables/variables.index")]
    with refused("bad_checkpoint"):
        view.variables["kernel"].numpy()


def test_a_commit_is_refused_for_the_mismatch_that_it_causes(memory, model):
    graph = memory.load("g", model)
    reshape = ("set_attr", "bias", "shape", Shape([4]))
    with refused("variable_mismatch") as caught:
        commit(graph, reshape)
    [fault] = caught.value.faults
    assert (fault.severity, fault.nodes) == ("error", ("bias",))
    commit_unchecked(graph, reshape)
    assert [each.kind for each in commit(graph, ("rename", "bias", "offset")).warnings] == ["checkpoint_keys"]


def test_an_unrelated_commit_does_not_look_at_the_variables(store, model, statements):
    graph = store.load("g", model)
    statements.clear()
    commit(graph, ("rename", "y", "z"), ("set_device", "kernel", "/cpu:0"))
    assert [ran.sql for ran in statements if "listed_variables" in ran.sql or "save/keys" in str(ran.rows)] == []


def test_the_sql_view_follows_every_commit(store, model):
    graph = store.load("g", model)
    loaded = [("bias", "BIAS", "float", "[3]", 3, None), ("kernel", "KERNEL", "float", "[2,3]", 6, None)]
    assert store.sql(LISTING) == loaded
    for edit, keys in [
        (("rename", "bias", "b"), [("b", "BIAS"), ("kernel", "KERNEL")]),
        (("set_attr", "save/keys", "value", ["KERNEL", "B"]), [("b", "B"), ("kernel", "KERNEL")]),
        (("set_fanin", "save/value0", 0, "x"), [("b", "B")]),
        (("remove_control", "save/all", "save/assign1"), []),
    ]:
        commit_unchecked(graph, edit)
        assert [row[:2] for row in store.sql(LISTING)] == keys
    graph.restore(1)
    assert store.sql(LISTING) == loaded
    graph.fork("fork", 2)
    store.drop("g")
    assert store.sql("SELECT graph, name FROM v_variables ORDER BY name") == [("fork", "b"), ("fork", "kernel")]
    store.verify()


def test_a_wrong_key_inside_the_restoring_function_is_refused(memory):
    graph = memory.load("g", KERAS)
    [restore] = [name for name in graph.view().functions if "restore" in name]
    keys = graph.view().functions[restore]["RestoreV2/tensor_names"].attrs["value"].numpy()
    keys[0] = b"other"
    with refused("missing_variable") as caught, graph.mutate() as m:
        m.function(restore).set_attr("RestoreV2/tensor_names", "value", keys)
    assert [(fault.kind, fault.subject) for fault in caught.value.faults] == [("missing_variable", "other")]


def test_a_copied_store_has_the_sql_view_and_verify_covers_it(memory, target, raw):
    message = meta_graph()
    message.ClearField("saver_def")
    memory.load("g", message)
    memory.copy(target)
    with gstore.open(target) as copied:
        assert copied.sql(LISTING) == [("w", "w", "float", "[*]", None, 0)]
        raw.execute("UPDATE listed_variables SET trainable = 1")
        with refused("altered", "v_variables"):
            copied.verify()


def test_a_saved_model_in_a_store_of_format_1_has_its_variables(tmp_path):
    """Release 1.0 wrote the store, with `gstore load examples/monday --as g`."""
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress((FIXTURES / "0001-variables.db.gz").read_bytes()))
    with gstore.open(":memory:") as memory:
        expected = memory.load("g", KERAS).view().variables["conv/kernel"].numpy()
    with gstore.open(path, readonly=True) as store:
        assert np.array_equal(store["g"].view().variables["conv/kernel"], expected)
        store.copy(tmp_path / "copy.db")
    for upgraded in (path, tmp_path / "copy.db"):
        with gstore.open(upgraded) as store:
            assert store.sql("SELECT sum(size) FROM v_variables") == [(323,)]
            commit(store["g"], ("set_variable", "conv/kernel", -expected))
            assert np.array_equal(store["g"].view().variables["conv/kernel"], -expected)
            store.verify()
