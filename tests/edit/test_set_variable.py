"""Giving variables new values, from Python and from the command line."""

import json
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
from graphs import commit, refused
from variable_models import KERAS, OBJECTS_KEY, VALUE, first_generation, stored_twice

import gstore

LARGE = np.arange(600, dtype=np.float32).reshape(20, 30)
SMALL = np.float32([1, 2, 3])
needs_tensorflow = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")


@pytest.fixture
def model(tmp_path):
    return first_generation(tmp_path / "model", large=LARGE, small=SMALL)


def values(view):
    return {name: variable.numpy().tolist() for name, variable in view.variables.items()}


def replayed(graph, revision):
    fork = graph.fork(f"replay{revision}", revision - 1)
    with fork.mutate() as m:
        m.run(gstore.read_edits(json.dumps(graph.revision(revision).edits).encode()))
    return fork.view()


def test_a_new_value_shows_at_once_is_exported_and_reverts_by_itself(store, model, tmp_path):
    graph = store.load("g", model)
    with graph.mutate() as m:
        m.set_variable("large", m.view.variables["large"].numpy() + 1)
        assert np.array_equal(m.view.variables["large"], LARGE + 1)
    commit(graph, ("set_variable", "SMALL", [1, 2, 0.5]))
    assert (
        str(graph.diff(2, 3))
        == "~ variable small: float[3], 1 value changed (33.3%), relative change 0.668, by at most 2.5"
    )
    graph.revert(2)
    graph.view().export(tmp_path / "out")
    assert values(store.load("again", tmp_path / "out").view()) == {"large": LARGE.tolist(), "small": [1, 2, 0.5]}
    assert commit(graph, ("set_variable", "large", LARGE)).revision is None


def test_both_copies_of_a_weight_get_the_new_value(memory, tmp_path):
    graph = memory.load("g", stored_twice(tmp_path / "model", LARGE, SMALL))
    commit(graph, ("set_variable", "_all_variables/0" + VALUE, -SMALL))
    assert (
        str(graph.diff(1, 2))
        == "~ variable variables/1: float[3], 3 values changed (100%), relative change 2, by at most 6"
    )
    graph.view().export(tmp_path / "out")
    expected = memory.load("expected", stored_twice(tmp_path / "expected", LARGE, -SMALL)).view()
    assert not memory.load("out", tmp_path / "out").diff(expected)


def test_the_log_names_a_large_value_and_every_form_replays(store, model):
    graph = store.load("g", model)
    commit(graph, ("set_variable", "large", -LARGE), ("set_variable", "small", [np.inf, 0.1, -0.0]))
    commit(graph, ("set_variable", "large", LARGE))
    commit(graph, ("set_variable", "large", LARGE * 2), ("set_variable", "large", LARGE * 3))
    forms = [[key for edit in graph.revision(number).edits for key in edit["value"]] for number in (2, 3, 4)]
    assert forms == [["blob", "tensor"], ["loaded"], ["packed", "blob"]]
    for number in (2, 3, 4):
        assert values(replayed(graph, number)) == values(graph.view(number))
    store.verify()


def test_a_value_that_was_logged_as_loaded_is_not_taken_from_other_files(memory, model, tmp_path):
    graph = memory.load("g", model)
    commit(graph, ("set_variable", "large", LARGE), ("set_variable", "small", -SMALL))
    other = memory.load("other", first_generation(tmp_path / "other", large=-LARGE, small=SMALL))
    with refused("no_blob", "'large'"):
        commit(other, ("run", graph.revision().edits))


@pytest.mark.parametrize("value", [{"packed": "AAAA"}, {"packed": "!"}, {"packed": "BAAAAP////8="}, {"tensr": 1}])
def test_a_script_with_a_garbled_value_is_refused(memory, model, value):
    with refused("bad_edit"):
        commit(memory.load("g", model), ("run", [{"do": "set_variable", "name": "small", "value": value}]))


def test_only_a_change_to_the_same_variable_conflicts(store, model, tmp_path):
    graph = store.load("g", model)
    base = graph.view()
    commit(graph, ("set_variable", "large", -LARGE), author="ada")
    commit(graph, ("set_variable", "small", -SMALL), base=base)
    with refused("conflict", "'large' was changed by 'ada' in revision 2"):
        commit(graph, ("set_variable", "large", LARGE * 2), base=base)
    base = graph.view()
    graph.update(first_generation(tmp_path / "retrained", large=LARGE + 1, small=-SMALL), discard_edits=True)
    commit(graph, ("set_variable", "small", SMALL), base=base)
    with refused("conflict", "in revision 4"):
        commit(graph, ("set_variable", "large", LARGE), base=base)


@pytest.mark.parametrize(
    ("held", "given", "expected"),
    [
        (np.int64(1), 2.0, 2),
        (np.float16([1, 1]), [2, True], [2, 1]),
        (SMALL, SMALL[::-1].astype(">f4"), [3, 2, 1]),
        (np.array([b"a", b"b"], object), ["é", b"\0"], ["é".encode(), b"\0"]),
        (np.ones(1, ml_dtypes.bfloat16), np.float32([1.5]), [1.5]),
    ],
)
def test_what_converts_without_loss_is_accepted(memory, tmp_path, held, given, expected):
    graph = memory.load("g", first_generation(tmp_path, v=np.asarray(held)))
    commit(graph, ("set_variable", "v", given))
    assert graph.view().variables["v"].numpy().dtype == held.dtype
    assert values(graph.view()) == values(replayed(graph, 2)) == {"v": expected}


@pytest.mark.parametrize(
    ("held", "given", "words"),
    [
        (SMALL, SMALL[:2], "it is float[3], and the value is float[2]"),
        (SMALL, 1.0, "the value is float[]"),
        (SMALL, np.float64(SMALL), "the value is double[3]; convert"),
        (SMALL, [1, 2, 1e60], "cannot hold 1e+60"),
        (SMALL, ["a", "b", "c"], "cannot hold 'a'"),
        (SMALL, None, "cannot hold None"),
        (np.int8([1]), [1.5], "int8 cannot hold 1.5"),
        (np.ones(1, ml_dtypes.bfloat16), np.float32([1.001]), "exactly"),
    ],
)
def test_a_value_that_does_not_convert_without_loss_is_refused(memory, tmp_path, held, given, words):
    graph = memory.load("g", first_generation(tmp_path, v=held))
    with refused("ill_formed", "'v' cannot be set", words):
        commit(graph, ("set_variable", "v", given))


def test_the_list_of_objects_cannot_be_set(memory):
    with refused("ill_formed", "not a variable"):
        commit(memory.load("g", KERAS), ("set_variable", OBJECTS_KEY, b""))


@pytest.fixture
def run(invoke, tmp_path):
    words = np.array([b"ab", b""], object)
    first_generation(tmp_path / "model", small=SMALL, words=words, brain=np.array(0.5, ml_dtypes.bfloat16))
    invoke("load model --as g")
    return invoke


def test_vars_lists_with_a_total(run):
    result = run("vars g small brain --stats")
    assert result.stdout.splitlines()[0] == "small\tfloat\t[3]\t3\t12\t\t1.0\t3.0\t2.0\t0\t0"
    assert result.stderr == "2 variables: 4 values in 14 bytes\n"
    listed = json.loads(run("vars g --json").stdout)
    assert [each["shape"] for each in listed["variables"]] == [[3], [2], []]
    assert listed["total"]["size"] == 6
    assert "did you mean 'small'" in run("vars g smal", 1).stderr


def test_what_vars_writes_set_reads(run):
    run("vars g -o all.npz")
    with np.load("all.npz") as written:
        assert {name: written[name].tolist() for name in written} == {
            "small": [1, 2, 3],
            "words": [b"ab", b""],
            "brain": 0.5,
        }
    for name in ("small", "words", "brain"):
        run(f"vars g {name} -o one.npy")
        assert "Nothing changed" in run(f"set g --var {name}=one.npy").stdout
    np.save("new.npy", -SMALL)
    assert "3 values changed" in run("set g --var small=new.npy --dry-run").stdout
    assert run("set g --var small=new.npy").stdout == "Committed g@2\n"
    assert "variable small" in run("show g").stdout


def test_a_file_that_cannot_be_written_leaves_the_old_one(run, tmp_path):
    (tmp_path / "out.npz").write_text("old")
    (tmp_path / "store.npz").symlink_to("gstore.db")
    with gstore.open("gstore.db") as store:
        commit(store["g"], ("set_variable", "words", [b"a\0", b""]))
    assert "ends in a NUL" in run("vars g -o out.npz", 1).stderr
    assert (tmp_path / "out.npz").read_text() == "old"
    assert "holds one array, not 3" in run("vars g -o out.npy", 1).stderr
    assert "does not name a NumPy file" in run("vars g -o out.csv", 1).stderr
    assert "would overwrite a gstore database" in run("vars g small -o store.npz", 1).stderr


def test_set_reads_only_plain_npy_files(run, tmp_path):
    np.save("pickled.npy", np.array([{}, 1, 2], object))
    np.savez("several.npz", SMALL)
    np.save("whole.npy", SMALL)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "whole.npy").read_bytes()[:-1])
    for file, words in [
        ("pickled.npy", "pickled Python objects"),
        ("several.npz", "not a .npy file"),
        ("cut.npy", "cannot be read"),
        ("absent.npy", "there is no file"),
    ]:
        assert words in run(f"set g --var small={file}", 1).stderr
    assert "expected NAME=FILE.npy" in run("set g --var small", 2).stderr


@needs_tensorflow
def test_both_loaders_serve_the_new_values_of_namesakes_and_of_a_table(memory, tmp_path):
    import tensorflow as tf

    root = tf.Module()
    root.terms = {"a.b": tf.Variable(1.0, name="same"), "c/d": tf.Variable(2.0, name="same")}
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    root.table.insert(tf.constant(7, tf.int64), 3.0)

    @tf.function(input_signature=[])
    def serve():
        return {"y": tf.stack([*root.terms.values(), root.table.lookup(tf.constant(7, tf.int64))])}

    tf.saved_model.save(root, str(tmp_path / "in"), serve)
    graph = memory.load("g", tmp_path / "in")
    assert (values(graph.view()), graph.view().check()) == ({"terms/a.b": 1, "terms/c/d": 2}, [])
    commit(graph, ("set_variable", "terms/c/d", 20), ("set_variable", "table/.ATTRIBUTES/table-values", [30]))
    graph.view().export(out := str(tmp_path / "out"))

    loaded = tf.saved_model.load(out)
    assert loaded.signatures["serving_default"]()["y"].numpy().tolist() == [1, 20, 30]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], out).signature_def["serving_default"]
        assert session.run(signature.outputs["y"].name).tolist() == [1, 20, 30]


@needs_tensorflow
@pytest.mark.parametrize("dtype", [np.float16, np.uint16, np.uint32, np.uint64, object, np.float32])
def test_tensorflow_restores_a_new_value_of_a_partitioned_variable(memory, tmp_path, dtype):
    import tensorflow as tf

    v1 = tf.compat.v1
    numbers = np.arange(8).reshape(4, 2)
    new = numbers.astype(bytes).astype(object) if dtype is object else numbers.astype(dtype)
    with tf.Graph().as_default(), v1.Session() as session:
        options = {"initializer": lambda *_, **__: tf.constant(new[2:]), "partitioner": v1.fixed_size_partitioner(2)}
        w = v1.get_variable("w", [4, 2], tf.as_dtype(new.dtype), trainable=False, **options)
        y = tf.concat(list(w), 0, name="y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": v1.placeholder(tf.float32)}, {"y": y})
    graph = memory.load("g", tmp_path / "in")
    commit(graph, ("set_variable", "w", new))
    graph.view().export(tmp_path / "out")
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        assert session.run("y:0").tolist() == new.tolist()
    assert memory.load("again", tmp_path / "out").view().variables["w"].numpy().tolist() == new.tolist()
