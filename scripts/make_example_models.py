"""Write the two SavedModels of the manual: one small Keras model, as it is exported on two nights.

The weights are random. Tuesday's differ from Monday's in the last layer. This needs TensorFlow and Keras.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
from keras import layers

EXAMPLES = Path(__file__).parent.parent / "examples"


def build():
    image = keras.Input((16, 16, 3), name="image")
    x = layers.Conv2D(8, 3, use_bias=False, name="conv")(image)
    x = layers.BatchNormalization(name="norm")(x)
    x = layers.ReLU(name="relu")(x)
    x = layers.GlobalAveragePooling2D(name="pool")(x)
    x = layers.Dense(6, activation="tanh", name="embed")(x)
    model = keras.Model(image, layers.Dense(3, activation="softmax", name="head")(x), name="flowers")
    random = np.random.default_rng(1)
    for weight in model.weights:
        values = random.normal(0, 0.5, weight.shape)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def export(model, name):
    shutil.rmtree(EXAMPLES / name, ignore_errors=True)
    model.export(str(EXAMPLES / name), verbose=False)
    (EXAMPLES / name / "assets").rmdir()  # it is empty, so git would not keep it


if __name__ == "__main__":
    export(build(), "monday")
    retrained = build()
    for weight in retrained.get_layer("head").weights:
        weight.assign(weight * 1.1)
    export(retrained, "tuesday")
