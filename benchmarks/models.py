"""Everyday jobs on a Keras export of ResNet-50, with gstore and with TensorFlow. It needs tensorflow-cpu."""

import shutil

from graph import Setting

SIGNATURE = "serving_default"


def write(setting: Setting) -> None:
    import keras

    model = keras.applications.ResNet50(weights=None)
    model.export(str(setting.folder / "monday"), verbose=False)
    model.weights[-1].assign(model.weights[-1] + 1)
    model.export(str(setting.folder / "tuesday"), verbose=False)


def stored(setting: Setting):
    import gstore

    return gstore.open(setting.folder / "gstore.db")["net"].view()


def loaded(setting: Setting, day: str = "monday"):
    import tensorflow as tf

    return tf.saved_model.load(str(setting.folder / day))


def fresh_graph(setting: Setting, name: str):
    import gstore

    for file in setting.folder.glob(f"{name}*"):
        file.unlink()
    return gstore.open(setting.folder / name).load("net", setting.folder / "monday")


def our_load(setting: Setting) -> None:
    fresh_graph(setting, "gstore.db")


def their_load(setting: Setting) -> None:
    loaded(setting)


def our_shapes(setting: Setting) -> None:
    assert all(layer.output_shapes for layer in stored(setting).layers())


def their_shapes(setting: Setting) -> None:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = loaded(setting)
    inlined = convert_variables_to_constants_v2(model.signatures[SIGNATURE]).graph
    assert [tensor.shape for op in inlined.get_operations() for tensor in op.outputs]


def our_variable(setting: Setting) -> None:
    import numpy as np

    assert np.asarray(stored(setting).variables["predictions/kernel"]).shape == (2048, 1000)


def their_variable(setting: Setting) -> None:
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(setting.folder / "monday/variables/variables"))
    key = next(key for key, shape in reader.get_variable_to_shape_map().items() if shape == [2048, 1000])
    assert reader.get_tensor(key).size


def our_comparison(setting: Setting) -> None:
    import gstore

    assert len(gstore.diff(setting.folder / "monday", setting.folder / "tuesday").variables) == 1


def their_comparison(setting: Setting) -> None:
    """Of the weights alone."""
    import tensorflow as tf

    old, new = (
        tf.train.load_checkpoint(f"{setting.folder}/{day}/variables/variables") for day in ("monday", "tuesday")
    )
    keys = [key for key in old.get_variable_to_shape_map() if key.endswith("VARIABLE_VALUE")]
    assert [key for key in keys if (old.get_tensor(key) != new.get_tensor(key)).any()]


def our_export(setting: Setting) -> None:
    shutil.rmtree(setting.folder / "ours", ignore_errors=True)
    stored(setting).export(setting.folder / "ours")


def their_export(setting: Setting) -> None:
    import tensorflow as tf

    model = loaded(setting)
    tf.saved_model.save(model, str(setting.folder / "theirs"), signatures=model.signatures)


def our_freeze(setting: Setting) -> None:
    graph = fresh_graph(setting, "frozen.db")
    with graph.mutate("Freeze") as m:
        m.freeze()
    graph.view().export(setting.folder / "ours.pb")


def their_freeze(setting: Setting) -> None:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = loaded(setting)
    frozen = convert_variables_to_constants_v2(model.signatures[SIGNATURE]).graph.as_graph_def()
    (setting.folder / "theirs.pb").write_bytes(frozen.SerializeToString())
