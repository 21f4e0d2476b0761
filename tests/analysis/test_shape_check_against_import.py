"""`check` refuses what TensorFlow's import refuses, and nothing that runs."""

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")

from compare_with_import import Verdict, compare, convolutional_net, judge  # noqa: E402


def test_random_edits_of_a_convolutional_net_are_judged_alike(memory):
    outcomes = list(compare(memory, convolutional_net(), edits=120, seed="0"))
    assert [each for each in outcomes if each.verdict in (Verdict.MISS, Verdict.FALSE_ERROR)] == []
    assert {Verdict.BOTH_ACCEPT, Verdict.BOTH_REFUSE} <= {each.verdict for each in outcomes}


def with_constant(graph, name, value):
    [node] = [node for node in graph.node if node.name == name]
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    return graph


@pytest.mark.parametrize("shape", [[], [0], [3], [1, 4]])
@pytest.mark.parametrize("position", [1, 2, 3, 4])
@pytest.mark.parametrize("norm", ["FusedBatchNormV3", "FusedBatchNormV3_1"], ids=["inference", "training"])
def test_a_batch_norm_needs_a_vector_by_channel_for_each_input_that_it_reads(memory, norm, position, shape):
    graph = convolutional_net()
    [node] = [node for node in graph.node if node.name == norm]
    is_ignored = node.attr["is_training"].b and position > 2
    verdict, _ = judge(memory, with_constant(graph, node.input[position], np.ones(shape, "float32")))
    assert verdict is (Verdict.BOTH_ACCEPT if is_ignored else Verdict.BOTH_REFUSE)


@pytest.mark.parametrize("name", ["MatMul/b", "MatMul_1/b"], ids=["in the branch", "past the merge"])
def test_a_mismatch_behind_a_switch_is_an_error(memory, name):
    graph = with_constant(convolutional_net(), name, np.ones([7, 8], "float32"))
    assert judge(memory, graph)[0] is Verdict.BOTH_REFUSE


def test_a_variable_is_read_and_assigned_only_in_its_own_type_and_shape(memory):
    with tf.Graph().as_default() as built:
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2])
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.ones([2], name="value"))
        tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
    longer = with_constant(built.as_graph_def(), "value", np.ones(3, "float32"))
    retyped = built.as_graph_def()
    retyped.node[-1].attr["dtype"].type = tf.int32.as_datatype_enum
    assert judge(memory, longer)[0] is judge(memory, retyped)[0] is Verdict.BOTH_REFUSE
