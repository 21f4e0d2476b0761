"""Models whose weights move a little each night, and what a store takes for them."""

import numpy as np
from graphs import FLOAT, graph_def, node
from variable_models import first_generation, handle, meta_graph_of, saver, write_model

from gstore.core import tensor

SIZE = 50_000
PLAIN_BYTES = 4 * SIZE


def trained(night, seed=0, size=SIZE):
    """Return float weights after some nights of training."""
    chance = np.random.default_rng(seed)
    weights = chance.normal(0, 0.05, size)
    for _ in range(night):
        weights += chance.normal(0, 1e-5, size)
    return weights.astype(np.float32)


def export_of(folder, night):
    """Write a SavedModel with the large variable `w` and the small one `b` of a night, and return its folder."""
    return first_generation(folder / f"night{night}", w=trained(night), b=np.float32([night, 1]))


def nightly(store, folder, nights):
    """Return a graph "nightly" with one revision for each night. Revision 1 is night 1."""
    graph = store.load("nightly", export_of(folder, 1))
    for night in range(2, nights + 1):
        graph.update(export_of(folder, night))
    return graph


def servable(folder, night):
    """Write a SavedModel whose signature multiplies its input by a night's `w`, and return its folder."""
    arrays = {"W": trained(night)}
    nodes = [handle("w", arrays["W"]), node("x Placeholder", dtype=FLOAT), node("read ReadVariableOp w", dtype=FLOAT)]
    nodes += [node("y Mul x read", T=FLOAT), *saver({"w": "W"}, arrays)]
    x, y = ({"name": f"{name}:0", "dtype": FLOAT["type"], "tensor_shape": {"unknown_rank": True}} for name in "xy")
    signatures = {"serving_default": {"inputs": {"x": x}, "outputs": {"y": y}}}
    return write_model(folder / f"servable{night}", meta_graph_of(*nodes, signature_def=signatures), arrays)


def with_constant(values):
    """Return a GraphDef in which `y` reads the constant `w`."""
    return graph_def(
        node("w Const", dtype=FLOAT, value={"tensor": tensor.from_array(values)}), node("y Neg w", T=FLOAT)
    )


def weights_of(view):
    """Return the bytes of `w`, which is a variable or a constant."""
    return (view.variables["w"] if view.variables else view["w"].attrs["value"]).numpy().tobytes()


def stored_bytes(store):
    """Return how many bytes of tensors and files a store holds."""
    sizes = [f"SELECT coalesce(sum(length(data)), 0) FROM {table}" for table in ("blob_chunks", "tensor_chunks")]
    return sum(size for (size,) in store.sql(" UNION ALL ".join(sizes)))
