"""Diffs of models, and updates that see through an export's renumbering."""

import json
import random
import shutil

import numpy as np
import pytest
from graphs import EXAMPLE, commit, commit_unchecked, floats, graph_def, meta_graph, refused
from loaders import MONDAY, TUESDAY, needs_tensorflow
from nightly_models import Export, random_layer, random_recipe
from released import exported_bytes
from variable_models import first_generation, stored_twice

import gstore


@pytest.fixture
def nights(tmp_path):
    """A recipe, and a function that exports it as it is then. Each export numbers its functions and layers anew."""
    chance = random.Random(5)
    recipe = random_recipe(chance)
    return recipe, lambda **how: Export(recipe, tmp_path / f"night{chance.random()}", chance, **how)


@pytest.fixture
def run(invoke):
    def printed(line, status=0):
        result = invoke(line, status)
        return json.loads(result.stdout) if "--json" in line else result.stdout or result.stderr

    return printed


def model_function(view):
    return view.functions["@serving_default"]["Identity"].origin.function


def first_activation(graph, recipe):
    return graph.view().flatten().find(op=recipe.layers[0].activation)[0].origin


def test_log_and_blame_see_through_renumbering(store, nights):
    recipe, export = nights
    graph = store.load("g", export().folder)
    function, name = first_activation(graph, recipe)
    graph.update(export().folder)
    second = first_activation(graph, recipe)
    graph.update(export().folder)
    latest = first_activation(graph, recipe)
    assert len({function, second.function, latest.function}) == 3
    assert graph.blame(latest.name, function=latest.function)["op"].revision.number == 1
    for known_as in (function, second.function, latest.function):
        assert graph.log(name, function=known_as)[-1].number == 1
    assert not {node.kind for node in graph.diff(1, 3).nodes} & {"added", "removed"}
    assert {name for (name,) in store.sql("SELECT DISTINCT function FROM v_nodes")} == {"", *graph.view().functions}
    store.verify()


@pytest.mark.slow
def test_every_nightly_export_can_be_restored_reverted_and_forked(store, nights):
    recipe, export = nights
    graph = store.load("g", export().folder)
    for night in range(3):
        recipe.layers.insert(2, random_layer(random.Random(night), "gate", []))
        graph.update(export().folder)
    wanted = {revision: exported_bytes(graph.view(revision)) for revision in range(1, 5)}
    assert exported_bytes(graph.view(graph.revert(4))) == wanted[3]
    for revision in (1, 4, 2):
        assert exported_bytes(graph.view(graph.restore(revision))) == wanted[revision]
        assert exported_bytes(graph.fork(f"f{revision}").view()) == wanted[revision]
    store.verify()


def test_a_function_that_is_only_renumbered_writes_no_rows(memory, nights):
    _, export = nights
    monday = export(steady=True)
    graph = memory.load("g", monday.folder)
    function = model_function(graph.view())
    monday.function_numbers = iter(range(500, 900))
    monday.functions.clear()
    graph.update(monday.write(nights[0], monday.folder.with_name("tuesday")))
    assert model_function(graph.view()) != function
    assert {node.op for node in map(graph.view().functions["@serving_default"].get, changed_in(graph))} == {
        "StatelessIf"
    }


def changed_in(graph):
    return [node.name for node in graph.diff(1, 2).nodes if node.function == model_function(graph.view())]


def test_renames_are_found_between_two_files():
    old = graph_def(*floats("x Placeholder", "a Relu x", "y Neg a"))
    new = graph_def(*floats("x Placeholder", "hidden Relu x", "y Neg hidden"))
    diff = gstore.diff(old, new)
    assert str(diff) == "> a -> hidden\n~ y\n    input 0: a -> hidden"
    assert str(diff.significant) == "> a -> hidden"
    assert not gstore.diff(old, graph_def(*floats("x Placeholder", "a_7 Relu x", "y Neg a_7"))).significant


@pytest.mark.parametrize(
    ("old", "new", "figures"),
    [
        (np.float32([1, 2, np.nan, 4]), np.float32([1, np.nan, np.nan, 4.5]), (2, 0.5, 0.5, 1)),
        (np.float32([3e38, np.inf]), np.float32([-3e38, np.inf]), (1, 0.5, 2 * float(np.float32(3e38)), 0)),
        (np.int64([2**62, -128]), np.int64([2**62 + 1, -128]), (1, 0.5, 1, 0)),
        (np.int8([-128]), np.int8([127]), (1, 1, 255, 0)),
        (np.complex64([1j]), np.complex64([3 + 5j]), (1, 1, 5, 0)),
        (np.array([True, False]), np.array([True, True]), (1, 0.5, 1, 0)),
        (np.array([b"a", b"b"], object), np.array([b"a", b"c"], object), (1, 0.5, None, 0)),
        (np.float32([1, 2]), np.float32([1, 2, 3]), (None, None, None, None)),
    ],
)
def test_a_diff_says_by_how_much_a_variable_changed(tmp_path, old, new, figures):
    [found] = gstore.diff(first_generation(tmp_path / "a", w=old), first_generation(tmp_path / "b", w=new)).variables
    assert (found.values_changed, found.share_changed, found.largest_change, found.new_nans) == figures


def test_a_change_to_the_second_copy_alone_is_not_missed(tmp_path):
    kernel, bias = np.float32([[1, 2]]), np.float32([3, 4])
    diff = gstore.diff(stored_twice(tmp_path / "a", kernel, bias), stored_twice(tmp_path / "b", kernel, bias, -bias))
    assert [variable.largest_change for variable in diff.significant.variables] == [8]


def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_unchanged(tmp_path):
    for name in "ab":
        shutil.copytree(MONDAY, tmp_path / name)
        (tmp_path / name / "variables/variables.index").write_text(name)
    assert "variables.index" in str(gstore.diff(tmp_path / "a", tmp_path / "b").significant)


def test_the_log_of_a_variable_follows_it_through_shifted_names(store, nights):
    recipe, export = nights
    first, *_, last = [layer for layer in recipe.layers if layer.kind == "dense"]
    graph = store.load("g", export(steady=True).folder)
    last.kernel += 1
    graph.update(export(steady=True).folder)
    extra = random_layer(random.Random(0), "dense", [])
    recipe.layers.insert(1, extra)
    third = export(steady=True)
    graph.update(third.folder)
    commit(graph, ("set_variable", f"{third.scopes[extra]}/kernel", extra.kernel * 2))

    def log(layer, **filters):
        return [entry.number for entry in graph.log(variable=f"{third.scopes[layer]}/kernel", **filters)]

    assert (log(first), log(last), log(extra), log(extra, limit=1)) == ([1], [2, 1], [4, 3], [4])
    with refused("no_variable", "did you mean"):
        graph.log(variable="dense/kernal")


def test_a_removed_variable_still_has_a_log(memory, tmp_path):
    one = np.float32([1])
    graph = memory.load("g", first_generation(tmp_path / "a", kept=one, gone=one))
    graph.update(first_generation(tmp_path / "b", kept=one + 1, gone=one))
    graph.update(first_generation(tmp_path / "c", kept=one + 1))
    assert [entry.number for entry in graph.log(variable="gone")] == [3, 1]


def test_two_function_views_compare_those_functions(memory, nights):
    recipe, export = nights
    graph = memory.load("g", export().folder)
    recipe.layers[0].activation = "Tanh"
    other = memory.load("other", export().folder)
    old, new = (each.view().functions["@serving_default"] for each in (graph, other))
    diff = graph.diff(old, new)
    assert {node.function for node in diff.nodes} == {model_function(other.view())} and not diff.variables
    assert [change.field for node in diff.significant.nodes for change in node.changes] == ["op"]
    assert graph.diff(old, other) == diff
    assert not graph.diff(old)
    assert r"Tanh\n(changed)" in diff.significant.draw().dot
    with refused("no_function", "has no function like"):
        graph.diff(old, memory.load("plain", EXAMPLE))


def test_two_flat_views_can_be_compared(memory):
    monday, tuesday = memory.load("monday", MONDAY), memory.load("tuesday", TUESDAY)
    flat = monday.diff(monday.view().flatten(), tuesday.view().flatten()).significant
    assert flat == monday.diff(None, tuesday).significant


def test_signature_changes_come_first(memory):
    graph = memory.load("g", MONDAY)
    commit(graph, ("remove_signature", "serve"), ("add_output", "embedding", "flowers/embed/Tanh"))
    commit(graph, ("set_variable", "head/bias", [0, 0, 9]))
    removed, added, variable = str(graph.diff(1).significant).splitlines()
    assert removed == "* signature 'serve': removed"
    assert added.startswith("* signature 'serving_default' output 'embedding': (none) -> flowers/embed/Tanh:0")
    assert variable.startswith("~ variable head/bias") and variable.endswith("(in layer flowers/head)")


def test_other_tags_are_significant():
    tagged = meta_graph()
    tagged.meta_info_def.tags.append("gpu")
    assert [change.field for change in gstore.diff(meta_graph(), tagged).significant.other] == ["tags"]


@pytest.mark.slow
def test_a_large_graph_is_compared_as_it_is_stored(memory):
    graph = memory.load("g", graph_def(*floats("x Placeholder", *(f"n{at} Neg x" for at in range(50_001)))))
    commit(graph, ("add_signature", "serving_default", {"x": "x"}, {"y": "n0"}))
    commit(graph, ("set_op", "n7", "Relu"), ("set_attr", "n8", "_note", 1))
    assert str(graph.diff(2, 3).significant) == "~ n7\n    op: Neg -> Relu"


@pytest.mark.slow
def test_a_picture_folds_the_unchanged_layers(tmp_path):
    chance = random.Random(0)
    recipe = random_recipe(chance)
    recipe.layers += [random_layer(chance, "dense", []) for _ in range(120)]
    old = Export(recipe, tmp_path / "old", chance)
    recipe.layers[60].activation = "Tanh"
    diff = gstore.diff(old.folder, Export(recipe, tmp_path / "new", chance).folder)
    for picture in (diff.draw(), diff.significant.draw()):
        assert r"Tanh\n(changed)" in picture.dot and picture.dot.count("unchanged") == 2
    for layer in recipe.layers:
        layer.bias += 1
    everywhere = gstore.diff(old.folder, Export(recipe, tmp_path / "retrained", chance).folder)
    assert "2 changed" in everywhere.significant.draw().dot


def test_a_diff_of_a_mutation_that_has_moved_on_says_so(memory):
    graph = memory.load("g", EXAMPLE)
    with graph.mutate(dry_run=True) as m:
        m.rename("features", "x")
        diff = graph.diff(None, m.view)
        m.rename("x", "y")
        with refused("closed", "has changed since"):
            str(diff.significant)


def test_a_preview_is_the_diff_that_the_operation_would_commit(store, target):
    graph = store.load("g", MONDAY)
    with gstore.open(target, readonly=True) as reader:
        previewed = reader["g"].preview.update(TUESDAY)
        significant = previewed.significant
    assert graph.head == 1
    graph.update(TUESDAY)
    assert (previewed, significant) == (graph.diff(1, 2), graph.diff(1, 2).significant)
    assert graph.preview.revert(2) == graph.preview.restore(1) == graph.diff(2, 1)


def test_two_files_need_no_store(run, nights, tmp_path):
    recipe, export = nights
    monday, again = export().folder, export().folder
    assert run(f"diff {monday} {again} --exit-code").startswith("(")
    assert "> " in run(f"diff {monday} {again} --all --exit-code", 1)
    recipe.output_key = "scores"
    *changes, rest = run(f"diff {monday} {export().folder} --exit-code", 1).splitlines()
    assert len(changes) == 2 and "more changes" in rest
    assert "give a second file" in run(f"diff {monday}", 2)
    assert not list(tmp_path.glob("*.db"))


def test_a_stored_side_counts_only_significant_changes_unless_all_are_asked_for(run, nights):
    _, export = nights
    run(f"load {export().folder} --as g")
    again = export().folder
    assert run(f"load {again} --as g --update --dry-run --json")["diff"]["nodes"]
    assert len(run("log g --json")) == 1
    run(f"load {again} --as g --update")
    run("diff g --all --exit-code", 1)
    assert run("diff g --exit-code --stat") == "0 added, 0 removed, 0 renamed, 0 changed, 0 other\n"
    run("diff g --significant --exit-code")
    printed = run("diff g --json")
    assert printed["nodes"] and printed["variables"] and not any(printed["significant"]["stat"].values())
    assert len(run("show g").splitlines()) < 10 < len(run("show g --all").splitlines())
    assert "goes with --update" in run(f"load {again} --dry-run", 2)


@needs_tensorflow
def test_real_exports_show_changes_inside_a_loop_and_a_table(tmp_path):
    import tensorflow as tf

    def export(name, step, entry):
        module = tf.Module()
        module.weight = tf.Variable([1.0, 2.0])
        module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        module.table.insert(["a"], [entry])

        def compute(word):
            start = module.table.lookup(word) * module.weight
            return tf.while_loop(lambda x: tf.reduce_sum(x) < 9, lambda x: [step(x, module.weight)], [start])

        module.serve = tf.function(compute, [tf.TensorSpec([], tf.string)], autograph=False)
        tf.saved_model.save(module, str(tmp_path / name), module.serve)
        return tmp_path / name

    first = export("first", tf.add, 1.0)
    assert not gstore.diff(first, export("again", tf.add, 1.0)).significant
    [node] = gstore.diff(first, export("op", tf.multiply, 1.0)).significant.nodes
    assert "while_body" in node.function and str(node.changes[0]) == "op: AddV2 -> Mul"
    [values] = gstore.diff(first, export("entry", tf.add, 3.0)).significant.variables
    assert values.name.endswith("table-values") and values.largest_change == 2


@pytest.mark.parametrize(
    ("old", "new", "changed"), [([1], [2], 2**40), ([1, 2], [3, 2], 1), ([], [5, 0], 1), ([1], [1, 1, 7], 2**40 - 2)]
)
def test_values_that_fill_a_huge_shape_are_counted_without_expanding_them(quick, old, new, changed):
    def filling(values):
        shape = {"dim": [{"size": 2**20}] * 2}
        return gstore.proto.AttrValue(tensor={"dtype": gstore.DType.FLOAT, "tensor_shape": shape, "float_val": values})

    graph = quick("a")
    for values in (old, new):
        commit_unchecked(graph, ("set_attr", "a", "value", filling(values)))
    assert f"{changed:,} of {2**40:,} values differ" in str(graph.diff(2))
