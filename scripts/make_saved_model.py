#!/usr/bin/env python3
"""Write examples/saved_model, a small trained model as Keras exports it."""

import shutil
from pathlib import Path

import keras
import numpy as np

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/saved_model"


def main() -> None:
    """The model learns which of three sums of its features is the largest."""
    keras.utils.set_random_seed(0)
    samples = np.random.default_rng(0).normal(size=(512, 6)).astype(np.float32)
    features = keras.Input((6,), name="features")
    hidden = keras.layers.Dense(32, activation="relu", name="hidden")(features)
    model = keras.Model(features, keras.layers.Dense(3, activation="softmax", name="output")(hidden))
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit(samples, samples.reshape(-1, 3, 2).sum(2).argmax(1), epochs=10, verbose=0)

    shutil.rmtree(EXAMPLE, ignore_errors=True)
    model.export(str(EXAMPLE), verbose=False)
    (EXAMPLE / "assets").rmdir()  # git keeps no empty folder


if __name__ == "__main__":
    main()
