"""The SavedModels that sequences.py starts from. Most tensors are rows of three floats, so that many edits fit."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from loaders import DEFAULT

WIDTH = 3


class Family(NamedTuple):
    """Two exports of one model. The second has other weights, another activation and renumbered functions."""

    name: str
    first: Path
    second: Path


def weights(seed: int) -> dict[str, np.ndarray]:
    """Return seeded values for the model's variables."""
    chance = np.random.default_rng(seed)
    shapes = {"kernel": (WIDTH, WIDTH), "bias": (WIDTH,), "scale": (WIDTH,), "shift": (WIDTH,), "head": (WIDTH, WIDTH)}
    return {name: chance.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def layer(model: Any, x: tf.Tensor) -> tf.Tensor:
    """Apply a dense layer, and a batch norm as Keras writes it."""
    dense = tf.nn.bias_add(tf.matmul(x, model.kernel), model.bias)
    factor = model.scale * tf.math.rsqrt(tf.constant([1.0, 2.0, 4.0]) + 0.001)
    return model.activation(tf.identity(dense * factor + model.shift))


def plain_head(model: Any, a: tf.Tensor, b: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return three outputs that need no control flow."""
    hidden = model.layer(a)
    difference = tf.matmul(hidden, model.head) - tf.stop_gradient(model.layer(b))
    return {"scores": tf.tanh(difference), "hidden": -hidden, "total": tf.reduce_sum(difference, 1)}


def branching_head(model: Any, a: tf.Tensor, b: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return the outputs of a branch on the data, a branch on a constant, and a loop. Each reads a variable."""
    chosen = tf.cond(tf.reduce_sum(a) > 0, lambda: model.layer(a), lambda: tf.tanh(a + model.bias))
    fixed = tf.cond(tf.constant(2.0) > 1, lambda: tf.nn.relu(b * model.scale), lambda: -b)
    _, looped = tf.while_loop(
        lambda turn, _: turn < 2, lambda turn, x: (turn + 1, tf.tanh(tf.matmul(x, model.head))), (0, chosen - fixed)
    )
    return {"scores": looped, "hidden": tf.nn.relu(chosen)}


def other_head(model: Any, a: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return the outputs of the second signature."""
    hidden = model.layer(a)
    return {"scores": tf.sigmoid(hidden + model.shift), "hidden": hidden}


def new_model(export: int, variable: Any) -> tf.Module:
    """Return a module with the weights and the activation of export 1 or 2."""
    model = tf.Module()
    for name, value in weights(export).items():
        setattr(model, name, variable(value, name=name))
    model.activation = tf.nn.relu if export == 1 else tf.nn.elu
    model.layer = tf.function(lambda x: layer(model, x), autograph=False)
    return model


def save_version_2(folder: Path, head: Any, export: int) -> Path:
    """Save a TensorFlow 2 model with two signatures."""
    model = new_model(export, tf.Variable)
    specs = [tf.TensorSpec([None, WIDTH], name=key) for key in "ab"]
    model.serve = tf.function(lambda a, b: head(model, a, b), specs, autograph=False)
    model.other = tf.function(lambda a: other_head(model, a), specs[:1], autograph=False)
    tf.saved_model.save(model, str(folder), {DEFAULT: model.serve, "other": model.other})
    return folder


def save_version_1(folder: Path, head: Any, export: int) -> Path:
    """Save a TensorFlow 1 model with two signatures."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        model = new_model(export, v1.Variable)
        a, b = (v1.placeholder(tf.float32, [None, WIDTH], key) for key in "ab")
        signatures = {
            DEFAULT: v1.saved_model.predict_signature_def({"a": a, "b": b}, head(model, a, b)),
            "other": v1.saved_model.predict_signature_def({"a": a}, other_head(model, a)),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return folder


RECIPES = {
    "plain-2": (save_version_2, plain_head),
    "plain-1": (save_version_1, plain_head),
    "branching-2": (save_version_2, branching_head),
    "branching-1": (save_version_1, branching_head),
}


def family(folder: Path, seed: int) -> Family:
    """Return the models for a seed, and save them unless the folder has them."""
    name = list(RECIPES)[seed % len(RECIPES)]
    save, head = RECIPES[name]
    found = Family(name, folder / name / "1", folder / name / "2")
    if not found.second.exists():
        save(found.first, head, export=1)
        save(found.second, head, export=2)
    return found
