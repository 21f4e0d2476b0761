"""Storing a frozen model's weights in a smaller type."""

import numpy as np
import pytest
from graphs import commit, refused
from loaders import IMAGES, MONDAY, TUESDAY, run_folder, run_graph

import gstore


def model(memory, op, weight, **attrs):
    """Return a graph in which one node reads a placeholder and the constant w."""
    graph = memory.create("net")
    with graph.mutate() as m:
        x = m.build("x", "Placeholder", attrs={"dtype": gstore.DType.FLOAT})
        m.build("y", op, x, m.build("w", "Const", attrs={"value": np.float32(weight)}), attrs=attrs)
    return graph


def quantized(graph, *arguments, **options):
    with graph.mutate(check=True) as m:
        return m.quantize(*arguments, **options)


@pytest.mark.parametrize(("dtype", "share", "tolerance"), [("float16", 0.5, 1e-3), ("int8", 0.6, 0.02)])
def test_the_model_computes_nearly_the_same_in_all_loaders(tf, memory, dtype, share, tolerance):
    graph = memory.load("net", MONDAY)
    commit(graph, ("freeze",))
    report = quantized(graph, dtype, min_size=0)
    assert sorted(report.quantized) == ["conv/kernel", "embed/kernel", "head/kernel"]
    assert report.saved_bytes >= share * 4 * (216 + 48 + 18) and 0 < report.worst_error < tolerance
    assert run_graph(graph, IMAGES)["output_0"] == pytest.approx(run_folder(MONDAY, IMAGES)["output_0"], abs=tolerance)
    assert not quantized(graph, dtype, min_size=0).quantized


@pytest.mark.parametrize(
    ("op", "shape", "attrs", "scales"),
    [
        ("MatMul", (8, 6), {}, (1, 6)),
        ("MatMul", (8, 6), {"transpose_b": True}, (8, 1)),
        ("DepthwiseConv2dNative", (3, 3, 4, 2), {"strides": [1, 1, 1, 1], "padding": "SAME"}, (1, 1, 4, 2)),
    ],
)
def test_each_output_channel_has_a_scale_of_its_own(memory, op, shape, attrs, scales):
    chance = np.random.default_rng(0)
    sizes = 10.0 ** chance.integers(-9, 9, scales)
    sizes.flat[0] = 0
    weight = chance.uniform(-1, 1, shape) * sizes
    graph = model(memory, op, weight, **attrs)
    quantized(graph, "int8", min_size=0)
    values, scale = (np.asarray(graph.view()[f"w/{name}"].attrs["value"]) for name in ("quantized", "scale"))
    assert (values.dtype, scale.shape) == (np.int8, scales)
    assert (np.abs(values * scale - weight) <= sizes / 250).all()


@pytest.mark.parametrize(
    ("dtype", "row", "reason"),
    [("float16", [1, 1e5], "overflow"), ("float16", [1e-9, 2e-9], "underflow"), ("int8", [1, -np.inf], "not finite")],
)
def test_the_report_says_why_a_weight_stays(memory, dtype, row, reason):
    graph = model(memory, "MatMul", [row] * 8)
    assert reason in quantized(graph, dtype, min_size=0).kept["w"] and graph.head == 2


def test_a_model_with_variables_is_told_to_freeze_and_a_rebase_quantizes_again(store):
    nightly = store.load("nightly", MONDAY)
    small = nightly.fork("small")
    with refused("ill_formed", "not frozen; freeze"):
        quantized(small, "int8")
    edits = [("freeze",), ("quantize", "int8", 20)]
    commit(small, *edits)
    assert "head/kernel/quantized" not in small.view() and "embed/kernel/quantized" in small.view()
    nightly.update(TUESDAY)
    small.rebase(nightly)
    fresh = nightly.fork("fresh")
    commit(fresh, *edits)
    assert not small.diff(fresh).significant
