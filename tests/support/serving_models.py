"""A small model with two inputs and two outputs, saved by TensorFlow 1 or 2, and its results as NumPy computes them."""

import numpy as np
from loaders import DEFAULT

_random = np.random.default_rng(0)
FEEDS = {key: _random.normal(size=(2, 3)).astype(np.float32) for key in "ab"}
FIRST = _random.normal(size=(3, 4)).astype(np.float32)
SECOND = _random.normal(size=(4, 3)).astype(np.float32)


def expected(a, b):
    """Return the model's outputs by key, and its inner tensors by the op that only they have."""
    hidden = np.maximum(a @ FIRST, 0)
    difference = hidden @ SECOND - b
    return {"Relu": hidden, "Sub": difference, "scores": np.tanh(difference), "total": difference.sum(1)}


def _head(tf, hidden, second, b):
    """Build the model's two outputs from its hidden layer."""
    difference = tf.matmul(hidden, second) - b
    return {"scores": tf.tanh(difference), "total": tf.reduce_sum(difference, 1)}


def save_version_2(folder):
    """Save the model as TensorFlow 2 does. Its two signatures share a function, which calls another."""
    import tensorflow as tf

    module = tf.Module()
    module.first, module.second = tf.Variable(FIRST, name="first"), tf.Variable(SECOND, name="second")
    layer = tf.function(lambda a: tf.nn.relu(tf.matmul(a, module.first)), autograph=False)
    specs = [tf.TensorSpec([None, 3], name=key) for key in "ab"]
    module.serve = tf.function(lambda a, b: _head(tf, layer(a), module.second, b), specs, autograph=False)
    tf.saved_model.save(module, str(folder), {DEFAULT: module.serve, "other": module.serve})
    return folder


def save_version_1(folder):
    """Save the model as TensorFlow 1 does, with one signature."""
    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        fed = {key: v1.placeholder(tf.float32, [None, 3], key) for key in "ab"}
        hidden = tf.nn.relu(tf.matmul(fed["a"], v1.Variable(FIRST, name="first")))
        outputs = _head(tf, hidden, v1.Variable(SECOND, name="second"), fed["b"])
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def(fed, outputs)
        builder.add_meta_graph_and_variables(session, ["serve"], {DEFAULT: signature})
        builder.save()
    return folder


def placeholder(graph, key, signature=DEFAULT):
    """Return the name of the node behind a signature's input."""
    return graph.view().signature_defs[signature].inputs[key].name.partition(":")[0]


def flat_name(graph, op, signature=DEFAULT):
    """Return the name of the only node with this op in a signature's flat view."""
    [node] = graph.view().flatten(signature).find(op=op)
    return node.name
