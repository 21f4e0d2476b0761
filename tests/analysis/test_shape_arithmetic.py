"""Small integers are followed through arithmetic further than TensorFlow's inference does, and to the same values."""

import pytest

BINARY = ["AddV2", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Mod", "Maximum", "BitwiseXor", "Less"]


@pytest.mark.parametrize("op", BINARY)
def test_sizes_are_computed_as_tensorflow_computes_them(memory, op):
    tf = pytest.importorskip("tensorflow")

    def sizes():
        result = getattr(tf.raw_ops, op)(x=[[-9], [2**31 - 1], [7]], y=[4, -2, 2**30])
        return tf.reshape(tf.cast(result, tf.int32) % 11, [-1])

    with tf.Graph().as_default() as graph:
        tf.raw_ops.Fill(dims=sizes(), value=0.0, name="filled")
    view = memory.load("g", graph.as_graph_def().SerializeToString()).view()
    assert view["filled"].output_shapes[0].dims == tuple(sizes().numpy())


def test_an_unknown_element_or_a_division_by_zero_leaves_only_that_size_unknown(memory):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        sizes = tf.shape(tf.compat.v1.placeholder("float32", [None, 8, 8])) // [2, 2, 0]
        tf.raw_ops.Fill(dims=sizes, value=0.0, name="filled")
    view = memory.load("g", graph.as_graph_def().SerializeToString()).view()
    assert view["filled"].output_shapes[0].dims == (None, 4, None)
