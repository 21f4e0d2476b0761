"""A signature advertises the shape of the tensor that it fetches, also after an edit has moved it to another."""

import numpy as np
import pytest
from graphs import commit
from loaders import DEFAULT, assert_same, run_graph

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


@pytest.mark.parametrize("edit", [("rewire", "y", "total"), ("rewrite", "AddV2(a, b)", "b")])
def test_an_output_takes_the_shape_of_its_new_tensor(memory, tmp_path, edit):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        total = tf.reduce_sum(x, name="total")
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": tf.add(x, total, "y")})
    graph = memory.load("g", tmp_path / "in")
    commit(graph, edit)
    assert list(graph.view().signature_defs[DEFAULT].outputs["y"].tensor_shape.dim) == []
    assert_same(run_graph(graph, {"x": np.float32([[1, 2, 3]])}), {"y": np.float32(6)})
