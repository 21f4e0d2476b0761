"""The release gate without TensorFlow: what breaks a client, NaNs in weights, and rules that cannot be judged."""

import numpy as np
import pytest
from graphs import EXAMPLE, FLOAT, ROOT, floats, graph_def, node

import gstore
from gstore import proto
from gstore.core.tensor import as_attr

MONDAY, TUESDAY = ROOT / "examples/monday", ROOT / "examples/tuesday"
NAN = np.float32("nan")


def errors(findings):
    return [(fault.kind, fault.message) for fault in findings if fault.severity == "error"]


def info(name, *dims, dtype=1):
    return {"name": name, "dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in dims]}}


def served(inputs=None, outputs=None, key="serving_default", tags=("serve",), **fields):
    """Return a SavedModel whose signature has these entries. Its nodes are the same in every one."""
    inputs = {"x": info("x:0", -1, 4)} if inputs is None else inputs
    outputs = {"y": info("y:0", -1, 4)} if outputs is None else outputs
    meta_graph = {
        "meta_info_def": {"tags": tags},
        "graph_def": graph_def(*floats("x Placeholder", "z Placeholder", "y Neg x")),
        "signature_def": {key: {"inputs": inputs, "outputs": outputs, **fields}},
    }
    return proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])


def breaks(memory, old, new):
    view = memory.load(f"g{len(memory)}", new).view()
    return [fault.message for fault in view.check(against=old) if fault.kind == "breaks_clients"]


TWO_INPUTS = {"x": info("x:0", -1, 4), "z": info("z:0")}
DEFAULT_OF_Z = {"z": {"dtype": 1, "float_val": [1]}}


@pytest.mark.parametrize(
    ("new", "said"),
    [
        (served(key="other"), "signature 'serving_default' is gone"),
        (served(outputs={"scores": info("y:0", -1, 4)}), "output 'y' of signature 'serving_default' is gone"),
        (served(TWO_INPUTS), "input 'z' of signature 'serving_default' is new, and has no default"),
        (served({"x": info("x:0", 1, 4)}), "changes from float[?,4] to float[1,4]"),
        (served({"x": info("x:0", -1, 4, 1)}), "changes from float[?,4] to float[?,4,1]"),
        (served({"x": info("x:0", -1, 4, dtype=2)}), "changes from float[?,4] to double[?,4]"),
        (served(outputs={"y": info("y:0", -1, 3)}), "changes from float[?,4] to float[?,3]"),
        (served(outputs={"y": info("y:0", -1, -1)}), "changes from float[?,4] to float[?,?]"),
        (served(tags=["serve", "gpu"]), "the set of tags changes from 'serve' to 'gpu,serve'"),
    ],
)
def test_what_breaks_a_client_is_an_error(memory, new, said):
    [message] = breaks(memory, served(), new)
    assert said in message


@pytest.mark.parametrize(
    "new",
    [
        served({"x": info("x:0", -1, -1)}),
        served(TWO_INPUTS, defaults=DEFAULT_OF_Z),
        served(outputs={"y": info("y:0", -1, 4), "more": info("z:0")}),
        served(outputs={"y": info("y:0", 1, 4)}),
    ],
)
def test_what_no_client_can_notice_passes(memory, new):
    assert breaks(memory, served(), new) == []


def test_an_input_that_goes_or_loses_its_default_breaks_a_client(memory):
    optional = served(TWO_INPUTS, defaults=DEFAULT_OF_Z)
    assert breaks(memory, optional, served()) == ["input 'z' of signature 'serving_default' is gone"]
    assert breaks(memory, optional, served(TWO_INPUTS))[0].endswith("has lost its default")


def test_the_earlier_model_may_be_a_file_a_view_or_a_graph(store):
    graph = store.load("net", MONDAY)
    old = graph.fork("old")
    graph.update(TUESDAY)
    assert graph.view().check(against=MONDAY) == []
    with graph.mutate() as m:
        m.rename_output("output_0", "scores")
    found = [errors(graph.view().check(against=each)) for each in (MONDAY, str(MONDAY), graph.view(1), old)]
    assert found[0] and all(each == found[0] for each in found)


def test_the_clients_of_a_graph_without_signatures_go_by_names(memory):
    graph = memory.load("net", EXAMPLE)
    with graph.mutate() as m:
        m.build("more", "Neg", "probabilities")
    assert graph.view().check(against=EXAMPLE) == []
    with graph.mutate() as m:
        m.rename("features", "x")
    assert [message for _, message in errors(graph.view().check(against=EXAMPLE))] == [
        "input 'features' of the graph is gone",
        "input 'x' of the graph is new, and has no default",
    ]


def test_a_kept_signature_never_passes_for_want_of_a_baseline(memory):
    rules = gstore.Rules(keep_signatures=["serving_default"])
    graph = memory.load("net", served({"x": info("x:0", -1, -1)}))
    assert [kind for kind, _ in errors(graph.view().check(rules))] == ["no_baseline"]
    assert [kind for kind, _ in errors(graph.view().check(rules, against=served()))] == ["rule_broken"]
    assert graph.view().check(rules, against=graph) == []
    with graph.mutate() as m:
        m.set_rules(rules)
    assert graph.view().check() == []


@pytest.mark.parametrize(
    ("op", "severity"),
    [("PyFunk", "error"), ("pyfunc", "error"), ("*pyfunc*", "error"), ("SentencepieceOp", "warning")],
)
def test_denying_an_op_that_does_not_exist_is_reported(memory, op, severity):
    [fault] = memory.load("net", EXAMPLE).view().check(gstore.Rules(deny_ops=[op, "*PyFunc*", "WriteFile"]))
    assert (fault.kind, fault.severity) == ("no_such_op", severity)
    assert ("did you mean 'PyFunc'" in fault.message) == (severity == "error")


def poisoned(store, value, folder):
    """Write Monday's model with one value of its last bias replaced, and return its folder."""
    graph = store.load("poisoned", MONDAY)
    with graph.mutate(check=False) as m:
        m.set_variable("head/bias", np.array([0, value, 0], np.float32))
    graph.view().export(folder / "poisoned")
    return folder / "poisoned"


@pytest.mark.parametrize(
    ("value", "kind", "severity"), [(NAN, "nan_value", "error"), (np.inf, "infinite_value", "warning")]
)
def test_a_check_a_load_and_an_update_tell_of_values_that_are_not_finite(store, tmp_path, value, kind, severity):
    folder = poisoned(store, value, tmp_path)
    nightly = store.load("nightly", MONDAY)
    for commit in (lambda: store.load("new", folder), lambda: nightly.update(folder)):
        with pytest.warns(gstore.GraphWarning, match="in 'head/bias'") as caught:
            commit()
        assert [each.message.fault.kind for each in caught] == [kind]
    [fault] = nightly.view().check()
    assert (fault.kind, fault.severity) == (kind, severity)
    assert fault.message.startswith("1 of the 3 values of the variable 'head/bias'")


def constant(name, value):
    value = np.asarray(value)
    return node(f"{name} Const", dtype={"type": as_attr(value).tensor.dtype}, value=as_attr(value))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "bfloat16"])
@pytest.mark.parametrize("size", [1, 3, 1_100_001])
def test_a_nan_at_the_end_of_a_constant_is_found(memory, dtype, size):
    import ml_dtypes  # noqa: F401  (for NumPy's bfloat16)

    values = np.ones(size, dtype)
    assert memory.load("sound", graph_def(constant("c", values))).view().check() == []
    values[-1] = np.nan
    [fault] = memory.load("poisoned", graph_def(constant("c", values))).view().check()
    assert (fault.kind, fault.nodes) == ("nan_value", ("c",))


def test_a_nan_that_marks_missing_values_and_an_infinite_mask_pass(quick):
    nodes = [node("p Placeholder", dtype={"type": 10}), *floats("x Placeholder", "y SelectV2 p x c", "z AddV2 y mask")]
    nodes += [constant("c", NAN), constant("mask", np.float32("-inf"))]
    assert quick(*nodes).view().check() == []
    assert [fault.nodes for fault in quick(*nodes, node("w Mul x c", T=FLOAT)).view().check()] == [("c",)]


def test_a_nan_that_no_signature_reads_passes(memory):
    model = served()
    model.meta_graphs[0].graph_def.node.append(constant("unread", [NAN, NAN]))
    assert memory.load("net", model).view().check() == []


def test_a_checked_commit_adds_no_nan_and_is_not_blocked_by_old_ones(memory, tmp_path):
    graph = memory.load("net", MONDAY)
    with pytest.raises(gstore.MutationError, match="are NaN") as refusal, graph.mutate() as m:
        m.set_variable("head/bias", [0, NAN, 0])
    assert refusal.value.kind == "nan_value"

    graph.update(poisoned(memory, NAN, tmp_path))
    with pytest.raises(gstore.MutationError, match="norm/beta"), graph.mutate() as m:
        m.set_variable("norm/beta", np.full(8, NAN))
    with graph.mutate() as m:
        m.freeze("serving_default")
    assert [fault.kind for fault in graph.view().check()] == ["nan_value"]


def test_a_rule_refuses_a_night_with_nans_and_no_merge_lifts_it(store, tmp_path):
    nightly = store.load("nightly", MONDAY)
    serving = nightly.fork("serving")
    with serving.mutate() as m:
        m.set_rules(gstore.Rules(deny_nans=True))
    folder = poisoned(store, NAN, tmp_path)
    nightly.update(folder)
    for change in (lambda: serving.update(folder), lambda: serving.rebase(nightly), lambda: serving.merge(nightly)):
        with pytest.raises(gstore.MutationError, match="which deny_nans forbids"):
            change()
    nightly.update(TUESDAY)
    assert serving.rebase(nightly) and serving.view().rules.deny_nans
    nightly.merge(serving)
    assert nightly.view().rules.deny_nans


def test_changed_variables_are_ranked_and_their_rows_counted(memory):
    graph = memory.load("net", MONDAY)
    with graph.mutate() as m:
        conv, embed, head = (np.array(m.view.variables[f"{name}/kernel"]) for name in ("conv", "embed", "head"))
        head[[1, 4]] *= 1.001
        for name, value in (("conv", conv * 1.5), ("embed", embed * 3), ("head", head)):
            m.set_variable(f"{name}/kernel", value)
    for diff in (graph.diff(1), graph.diff(1).significant):
        assert [each.name for each in diff.variables] == ["embed/kernel", "conv/kernel", "head/kernel"]
        assert [each.relative_change for each in diff.variables[:2]] == pytest.approx([2, 0.5])
        assert diff.variables[2].rows_changed == 2
        assert ["in 2 of 6 rows" in line for line in str(diff).splitlines()] == [False, False, True]
