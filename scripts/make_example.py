#!/usr/bin/env python3
"""Write examples/classifier.pb, a small trained and frozen model, with TensorFlow."""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/classifier.pb"


def dense(x: tf.Tensor, units: int, scope: str) -> tf.Tensor:
    with tf.variable_scope(scope):
        kernel = tf.get_variable("kernel", [x.shape[1], units], use_resource=False)
        bias = tf.get_variable("bias", [units], initializer=tf.zeros_initializer(), use_resource=False)
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def main() -> None:
    """The model learns which of three sums of its features is the largest."""
    samples = np.random.default_rng(0).normal(size=(512, 6)).astype(np.float32)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tf.set_random_seed(0)
        features = tf.placeholder(tf.float32, [None, 6], name="features")
        with tf.name_scope("check"):
            finite = tf.Assert(tf.reduce_all(tf.is_finite(features)), ["features must be finite"])
        with tf.control_dependencies([finite]):
            checked = tf.identity(features, name="checked")
        hidden = tf.nn.relu(dense(checked, 32, "hidden"), name="hidden/Relu")
        logits = dense(hidden, 3, "output")
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.losses.sparse_softmax_cross_entropy(samples.reshape(-1, 3, 2).sum(2).argmax(1), logits)
        step = tf.train.AdamOptimizer(0.05).minimize(loss)
        session.run(tf.global_variables_initializer())
        for _ in range(200):
            session.run(step, {features: samples})
        frozen = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["probabilities"])
    frozen.versions.CopyFrom(graph.graph_def_versions)
    EXAMPLE.write_bytes(frozen.SerializeToString(deterministic=True))


if __name__ == "__main__":
    tf.disable_control_flow_v2()
    main()
